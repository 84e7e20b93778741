"""What is unusual for one camera: its baseline of motion, appearance and activity, and the scores against it."""
