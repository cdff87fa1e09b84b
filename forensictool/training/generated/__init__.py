"""Training the detector of generated video: a linear head on a frozen encoder."""
