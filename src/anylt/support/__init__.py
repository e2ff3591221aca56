"""Answers "is this supported?", for programs and for builds."""
