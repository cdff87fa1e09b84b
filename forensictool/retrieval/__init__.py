"""Retrieval of originals: hashing, nearest-neighbor search and the store."""
