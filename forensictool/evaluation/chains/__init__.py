"""Random pairs for `evaluate localize`: an excerpt, and a copy after an optional edit and conversions."""
