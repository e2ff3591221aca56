"""Finds the orthogonal matrix nearest to a random one, by Newton-Schulz iteration in float32.

Each step is two products. The iteration settles at the products' own error, so it shows their accuracy too.
Needs PyTorch: python examples/orthogonalise.py [SIDE]
"""

import sys
import time
from functools import partial

import torch

import anylt as lt

STEPS = 16


def step_by_torch(x):
    return torch.addmm(x, x, x.T @ x, beta=1.5, alpha=-0.5)


def step_by_anylt(x, precision):
    gram = lt.matmul(x.T, x, precision=precision)
    return lt.matmul(x, gram, c=x, beta=1.5, alpha=-0.5, precision=precision)


def orthogonalised(x, step):
    """The result, and the seconds that it took."""
    step(x)[0, 0].item()  # compiles, and waits
    start = time.perf_counter()
    for _ in range(STEPS):
        x = step(x)
    x[0, 0].item()
    return x, time.perf_counter() - start


def distance_from_orthogonal(x):
    gram = x.double().T @ x.double()
    return torch.dist(gram, torch.eye(len(gram), device=x.device)).item() / len(gram) ** 0.5


def main(side):
    torch.manual_seed(0)
    # Its singular values lie between 0.13 and 0.8.
    x = torch.randn(2 * side, side, device="cuda" if torch.cuda.is_available() else "cpu") / (3 * side**0.5)
    steps = {"torch": step_by_torch} | {
        f"anylt {precision}": partial(step_by_anylt, precision=precision)
        for precision in ("full", "high", "tf32")
    }
    for name, step in steps.items():
        result, seconds = orthogonalised(x, step)
        print(f"{name:<11} {seconds * 1e3:8.1f} ms   {distance_from_orthogonal(result):.1e} from orthogonal")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4096 if torch.cuda.is_available() else 256)
