"""The steps from video files to stored scores, for either kind of model."""
