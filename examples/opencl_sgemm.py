"""Times float32 products on an OpenCL device: against NumPy on a CPU or cuBLAS on NVIDIA's GPUs, and CLBlast.

python examples/opencl_sgemm.py [--sizes 256 1023] [--layouts NN NT] [--algorithms 6]
"""

import argparse
import ctypes
import ctypes.util
import statistics
import time
from functools import partial

import numpy as np
import pyopencl as cl
from pyopencl.array import empty, to_device

import anylt as lt
from anylt.runtime.opencl import all_devices

#: CLBlast's names for row-major order, and for an operand as it is and transposed.
ROW_MAJOR, OPERATIONS = 101, {"N": 111, "T": 112}
BURST_SECONDS = 0.02
#: OpenBLAS's threads spin for about this long after a call, and would take the next contender's cores.
SETTLING_SECONDS = 0.15


def clblast(queue, layout, a, b, out):
    sgemm, size, handle = (
        ctypes.CDLL(ctypes.util.find_library("clblast")).CLBlastSgemm,
        ctypes.c_size_t,
        ctypes.c_void_p,
    )
    n = size(len(out))
    a, b, out = ((handle(x.base_data.int_ptr), size(0), n) for x in (a, b, out))
    arguments = (
        ROW_MAJOR,
        *map(OPERATIONS.get, layout),
        n,
        n,
        n,
        ctypes.c_float(1),
        *a,
        *b,
        ctypes.c_float(0),
        *out,
    )

    def call():
        if status := sgemm(*arguments, ctypes.byref(handle(queue.int_ptr)), None):
            raise RuntimeError(f"CLBlast failed with status {status}")

    return call


def library_peer(device, a, b):
    """Its name, a call, and what waits for it."""
    if device.type & cl.device_type.CPU:
        return "NumPy", (partial(np.matmul, a, b, out=np.empty(a.shape, a.dtype)), lambda: None)
    import torch

    a, b = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    return "cuBLAS", (partial(torch.mm, a, b, out=a.new_empty(a.shape)), torch.cuda.synchronize)


def seconds_of(call, wait, count, clock):
    start = clock()
    for _ in range(count):
        call()
    wait()
    return (clock() - start) / count


def least_seconds(contenders, rounds, clock):
    """Of bursts of calls, taken in turn."""
    counts, least = {}, dict.fromkeys(contenders, np.inf)
    for name, contender in contenders.items():
        seconds_of(*contender, 1, clock)
        counts[name] = max(int(BURST_SECONDS / seconds_of(*contender, 1, clock)), 1)
    for _ in range(rounds):
        for name, contender in contenders.items():
            least[name] = min(least[name], *(seconds_of(*contender, counts[name], clock) for _ in range(2)))
            time.sleep(SETTLING_SECONDS * (name == "NumPy"))
    return least


def measure(queue, size, layout, options):
    stored = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    host = [x.T if letter == "T" else x for x, letter in zip(stored, layout, strict=True)]
    a, b, out = *(to_device(queue, x) for x in host), empty(queue, (size, size), np.float32)
    chosen = lt.plan(a, b, out=out)
    plans = {"anylt": chosen}
    if options.algorithms:
        plans |= {str(x): chosen.with_algorithm(x) for x in chosen.algorithms()[: options.algorithms]}
    rows = slice(None, None, 37)
    exact = host[0][rows].astype(np.float64) @ host[1]
    for name, plan in plans.items():
        plan(a, b, out=out.fill(np.nan))
        assert np.abs(out.get()[rows] - exact).max() < 1e-6 * size, f"{name} is wrong"
    contenders = {name: (partial(plan, a, b, out=out), queue.finish) for name, plan in plans.items()}
    contenders |= [library_peer(queue.device, *host)]
    if ctypes.util.find_library("clblast") and not options.no_clblast:
        contenders["CLBlast"] = clblast(queue, layout, a, b, out), queue.finish
    rates = {
        name: 2 * size**3 / seconds / 1e9
        for name, seconds in least_seconds(contenders, options.rounds, options.clock).items()
    }
    print(f"{size:5} {layout}  {chosen.algorithm}")
    print("".join(f"{rate:12.1f} GFLOP/s  {name}\n" for name, rate in rates.items()), end="", flush=True)
    return {name: rates["anylt"] / rate for name, rate in rates.items() if name not in plans}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ordinal", type=int, default=0, help="the N of the device opencl:N")
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 383, 512, 777, 1024, 1501, 2048])
    parser.add_argument("--layouts", nargs="+", default=["NN", "NT", "TN", "TT"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--algorithms", type=int, default=0, help="also time this many of the plan's algorithms"
    )
    parser.add_argument("--no-clblast", action="store_true")
    clocks = {"dest": "clock", "const": time.process_time, "default": time.perf_counter}
    parser.add_argument("--cpu-time", action="store_const", help="for one thread on a busy machine", **clocks)
    options = parser.parse_args()
    queue = cl.CommandQueue(cl.Context([all_devices()[options.ordinal]]))
    ratios = [measure(queue, size, layout, options) for size in options.sizes for layout in options.layouts]
    for peer in ratios[0]:
        each = [ratio[peer] for ratio in ratios]
        print(
            f"against {peer}: {statistics.geometric_mean(each):.2f}x, from {min(each):.2f}x to {max(each):.2f}x"
        )


if __name__ == "__main__":
    main()
