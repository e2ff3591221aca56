"""The vendors' Lt libraries: one binding, driven by a table for each."""
