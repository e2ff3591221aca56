"""Our kernels for any OpenCL 1.2 device."""
