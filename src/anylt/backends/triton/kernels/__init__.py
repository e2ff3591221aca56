"""Kernel source. Only the compiling process imports this package, and with it Triton."""
