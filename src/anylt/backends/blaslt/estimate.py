def seconds(gemm, device):
    return 1.0
