"""Does on the host what a launch of one of hipBLASLt's kernels asks for, knowing only its name and arguments."""

import ctypes
import re

import numpy as np

from support.libraries import host_dtype

#: A kernel's name gives the types of its operands, its result and its scalars.
_TYPES = {"H": "float16", "B": "bfloat16", "S": "float32", "D": "float64", "I8": "int8", "I": "int32"}
_NAME = re.compile(r"Cijk_A(ilk|lik)_B(ljk|jlk)_(\w+?)_")
_BIAS_TYPES = {0: "float32", 4: "float16", 7: "bfloat16"}
NO_ACTIVATION, GELU = 0, 3


def named_arguments(launched):
    """As unsigned integers."""
    pairs = zip(launched.kernel[".args"], launched.arguments, strict=True)
    return {entry[".name"]: int.from_bytes(value, "little") for entry, value in pairs}


def _view(address, dtype, shape, strides):
    dtype = host_dtype(dtype)
    span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    flat = np.frombuffer((ctypes.c_char * (span * dtype.itemsize)).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * dtype.itemsize for stride in strides])


def execute(launched):
    """For a kernel that does not split K. Indices are i and j of the result, l of the sum and k of the batch."""
    a_order, b_order, letters = _NAME.match(launched.name).groups()
    operands, result, scalars = ([_TYPES[x] for x in re.findall("I8|.", letters)] * 3)[:3]
    given = named_arguments(launched)
    sizes = dict(zip("ijkl", (given[f"Sizes{x}"] for x in ("Free0", "Free1", "Free2", "Sum0")), strict=True))

    def matrices(name, order, dtype):
        strides = (1, given[f"stride{name}0"], given[f"stride{name}1"])
        return _view(given[name], dtype, [sizes[index] for index in order], strides)

    def scalar(name):
        return np.frombuffer(given[name].to_bytes(8, "little"), scalars)[0]

    wide = np.int64 if scalars == "int32" else np.float64
    a, b = matrices("A", a_order, operands).astype(wide), matrices("B", b_order, operands).astype(wide)
    values = scalar("alpha") * np.einsum(f"{a_order},{b_order}->ijk", a, b)
    if given["beta"]:
        values += scalar("beta") * matrices("C", "ijk", result).astype(wide)
    assert not given.get("AddressScaleAlphaVec")
    if given.get("bias"):
        shape, strides = (sizes["i"], 1, sizes["k"]), (1, 0, given["StrideBias"])
        values += _view(given["bias"], _BIAS_TYPES[given["biasType"]], shape, strides).astype(wide)
    if given.get("activationType", NO_ACTIVATION) != NO_ACTIVATION:
        assert given["activationType"] == GELU
        values *= 0.5 + 0.5 * np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3))
    matrices("D", "ijk", result)[...] = values.astype(host_dtype(result))
