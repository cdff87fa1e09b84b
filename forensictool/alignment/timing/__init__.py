"""Refining a verified alignment until it is exact to the frame."""
