"""Grouping copies of the same footage without a store, and ranking the copies of each group."""
