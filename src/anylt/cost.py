"""The time model."""

#: The estimate of a candidate that serves only when no other can.
LAST_RESORT = float("inf")
