"""Measures a request's best few candidates, verifies each, and records the winner."""
