"""The time model."""

#: The estimate of a candidate that serves only when no other can.
LAST_RESORT = float("inf")


def copy_seconds(nbytes, copies, device):
    return copies * 2e-6 + nbytes / 1e12
