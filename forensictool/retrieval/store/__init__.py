"""The index of originals: immutable HDF5 shards and a JSON manifest."""
