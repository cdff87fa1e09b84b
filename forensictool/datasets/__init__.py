"""Data set layouts and label files."""
