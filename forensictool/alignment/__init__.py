"""Spatial and temporal alignment of a suspect with an original, its verification and its edit list."""
