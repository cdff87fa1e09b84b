"""Audio comparison."""
