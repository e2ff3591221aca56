"""Plots the error of each float32 precision against K, beside PyTorch's own product.

Needs PyTorch and Matplotlib: python examples/error_against_k.py docs/accuracy.svg [LARGEST_K]
"""

import sys

import torch

import anylt as lt

SIDE = 2048
DATA = {"Normal": torch.randn, "Uniform in [0, 1)": torch.rand}
COLOURS = {"torch": "black", "full": "tab:blue", "high": "tab:green", "ieee": "tab:gray", "tf32": "tab:red"}


def errors(depths, side=SIDE):
    """By data and by product: for each depth, the RMS error over the result's RMS, in units of 2^-24."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    found = {data: {name: [] for name in COLOURS} for data in DATA}
    for data, draw in DATA.items():
        for k in depths:
            a, b = draw(side, k, device=device), draw(k, side, device=device)
            exact = a.double() @ b.double()
            for name, series in found[data].items():
                result = a @ b if name == "torch" else lt.matmul(a, b, precision=name)
                series.append((torch.dist(result, exact) / exact.norm()).item() * 2**24)
    return found


def plot(depths, found, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(found), figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (data, by_name) in zip(panels, found.items(), strict=True):
        for name, series in by_name.items():
            label, style = ("cuBLAS SGEMM", "--") if name == "torch" else (f'"{name}"', "-")
            panel.loglog(
                depths,
                series,
                style,
                marker=".",
                color=COLOURS[name],
                label=label,
                zorder=2 + (style == "--"),
            )
        panel.set(title=data, xlabel="K")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Relative RMS error, in units of 2⁻²⁴")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    largest = int(sys.argv[2]) if len(sys.argv) > 2 else 4**9
    depths = [4**power for power in range(2, 11) if 4**power <= largest]
    plot(depths, errors(depths), sys.argv[1])
