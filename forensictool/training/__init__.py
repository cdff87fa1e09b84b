"""Data sampling, forgery synthesis, losses and the training loop."""
