"""Formats results as terminal text, JSON, CSV and HTML, and writes and verifies reports."""
