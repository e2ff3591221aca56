"""Finds and reads shared libraries without loading them."""
