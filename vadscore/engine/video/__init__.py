"""Video files to RGB frames: containers, decoders and the one resize."""
