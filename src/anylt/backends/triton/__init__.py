"""Our generated kernels. Triton and Gluon compile them, in a subprocess; the driver launches them."""
