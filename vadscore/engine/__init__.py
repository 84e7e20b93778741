"""From footage to answer distributions."""
