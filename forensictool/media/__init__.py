"""Finding, probing, decoding and encoding images and video."""
