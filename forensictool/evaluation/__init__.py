"""Protocols that measure the tool on labelled data."""
