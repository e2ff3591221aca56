"""Measures our kernels and the vendor's on random shapes, and fits the cost model to the timings."""
