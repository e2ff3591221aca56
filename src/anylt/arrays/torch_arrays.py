"""PyTorch tensors."""

import itertools
import math
import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.device import HOST, Location
from anylt.errors import InvalidInput, Unsupported
from anylt.spec import FULL_ALIGNMENT, Spec, alignment_of, dense_strides

_GPU_RUNTIME = "hip" if torch.version.hip else "cuda"
_is_grad_enabled = torch.is_grad_enabled
_functional = torch.nn.functional

# PyTorch's own activations take one pass, where the primitives would take several.
_FUSED_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": torch.ops.aten.gelu_,
    "gelu_tanh": partial(torch.ops.aten.gelu_, approximate="tanh"),
    "silu": partial(_functional.silu, inplace=True),
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
}
_RENAMED = {"equal": "eq", "power": "pow", "rint": "round"}
_REDUCTIONS = {"add": "sum", "maximum": "amax", "minimum": "amin"}
#: The multiplications that make a call of PyTorch's worth its time.
_LEAST_WORK = 1 << 17


def _suits_a_loop(a: Any, b: Any, out: Any) -> bool:
    return bool(math.prod(out.shape[-2:]) * max(out.shape[:-2], default=1) * a.shape[-1] >= _LEAST_WORK)


def _multiply_in_a_loop(a: Any, b: Any, out: Any) -> None:
    """`torch.matmul` would copy whatever has batch axes that do not merge, a broadcast operand once for each use."""
    batch = out.shape[:-2]
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    if out.stride(-1) != 1 and out.stride(-2) == 1:
        a, b, out = b.mT, a.mT, out.mT
    if not batch:
        if out.numel() == 1:
            torch.dot(a[0], b[:, 0], out=out[0, 0])
        else:
            torch.mm(a, b, out=out)
        return
    a, b, out = (x.movedim(batch.index(max(batch)), -3) for x in (a, b, out))
    for index in itertools.product(*map(range, out.shape[:-3])):
        torch.bmm(a[index], b[index], out=out[index])


class Torch(Library):
    name = "PyTorch"

    def __init__(self) -> None:
        self.address = torch.Tensor.data_ptr
        # So that autograd notices if `out` was saved for a backward pass.
        self.mark_written = torch._C._increment_version
        if hasattr(torch._C, "_cuda_getCurrentRawStream"):
            self.stream = torch._C._cuda_getCurrentRawStream

    def stream_if_started(self, ordinal: int) -> int | None:
        return self.stream(ordinal) if torch.cuda.is_initialized() else None

    def check_type(self, kind: Any, argument: str) -> None:
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Unsupported(
                f"{argument} is a {kind.__name__}, with dispatch of its own; pass a plain tensor"
            )

    def spec(self, array: Any, argument: str) -> Spec:
        if array.layout != torch.strided or array.is_nested or array.is_meta:
            raise Unsupported(
                f"{argument} is a sparse, nested or meta tensor; pass a dense one that holds data"
            )
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise Unsupported(f"{argument} is inside a torch.func transform; call anylt outside it")
        if array.requires_grad and _is_grad_enabled():
            raise Unsupported(
                f"{argument} requires grad, and anylt records no gradients; "
                f"call it under torch.no_grad(), or pass {argument}.detach()"
            )
        if argument.startswith("out") and (array.is_conj() or array.is_neg()):
            raise InvalidInput(f"{argument} is a lazy conjugate or negative view; pass an ordinary tensor")
        dtype = dtypes.name_of(array.dtype, argument)
        alignment = alignment_of(array.data_ptr()) if array.is_cuda else FULL_ALIGNMENT
        return Spec(array.shape, dtype, array.stride(), alignment, array.is_conj(), array.is_neg())

    def location(self, array: Any) -> Location:
        device = array.device
        if device.type == "cpu":
            return HOST
        return Location(_GPU_RUNTIME if device.type == "cuda" else device.type, device.index or 0)

    def fingerprint(self, array: Any) -> Hashable:
        return (
            array.shape,
            array.stride(),
            array.dtype,
            array.device,
            array.data_ptr() % FULL_ALIGNMENT,
            array.is_conj(),
            array.is_neg(),
            array.requires_grad and _is_grad_enabled(),
        )

    def guard(self, arrays: Sequence[Any]) -> Callable[..., bool]:
        # Dynamo checks type, dtype, device, sizes, strides and lazy bits in one C call. It does not see the
        # grad mode, and says no when one tensor is given twice.
        quick = torch._C._dynamo.guards.TensorGuards(
            *arrays,
            dynamic_dims_sizes=[list(array.shape) for array in arrays],
            dynamic_dims_strides=[list(array.stride()) for array in arrays],
        ).check
        thorough = super().guard(arrays)
        if any(array.requires_grad for array in arrays):
            return lambda *later: (not _is_grad_enabled() and quick(*later)) or thorough(*later)
        return lambda *later: quick(*later) or thorough(*later)

    def promote(self, first: str, second: str) -> str:
        try:
            return dtypes.name_of(torch.promote_types(getattr(torch, first), getattr(torch, second)))
        except RuntimeError:
            raise InvalidInput(
                f"PyTorch has no common dtype for {first} and {second}; convert one to the other"
            ) from None

    def allocator(self, shape: tuple[int, ...], dtype: str, location: Location) -> Callable[[], Any]:
        kind = "cuda" if location.runtime == _GPU_RUNTIME else location.runtime
        device = torch.device("cpu") if location == HOST else torch.device(kind, location.ordinal)
        # Of the public constructors, this one parses its arguments fastest.
        strides = dense_strides(tuple(max(length, 1) for length in shape))
        return partial(torch.empty_strided, shape, strides, dtype=getattr(torch, dtype), device=device)

    def assign(self, destination: Any, source: Any) -> None:
        destination.copy_(source)

    def strides_of(self, array: Any) -> Sequence[int]:
        return array.stride()  # type: ignore[no-any-return]

    def strided(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return array.as_strided(shape, strides)

    def product_dtype(self, dtype: str, location: Location) -> str:
        if location == HOST:
            exact = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")
        else:
            overrides = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
            exact = torch.backends.cuda.matmul.fp32_precision in ("none", "ieee") and all(
                os.environ.get(name, "0") == "0" for name in overrides
            )
        return dtype if exact else dtypes.epilogue_dtype(dtype, "float64")

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous())

    def convert(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        # Giving `out` keeps autocast away.
        if out.is_cpu and _suits_a_loop(a, b, out):
            _multiply_in_a_loop(a, b, out)
        elif out.is_contiguous():
            torch.matmul(a, b, out=out)
        else:
            out.copy_(torch.matmul(a, b, out=out.new_empty(0)))

    def multiply(self, a: Any, b: Any, out: Any) -> None:
        torch.mul(a, b, out=out)

    def activate(self, name: str, array: Any) -> Any:
        # On a CPU, PyTorch's GELU turns Inf into NaN, and the largest floats into Inf.
        fused = None if name == "gelu" and array.is_cpu else _FUSED_ACTIVATIONS.get(name)
        return fused(array) if fused else super().activate(name, array)

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.expand(shape)

    def reduce(self, joins: str, array: Any, axes: tuple[int, ...]) -> Any:
        if joins == "multiply":
            return reduce(lambda x, axis: x.prod(axis, keepdim=True), axes, array)
        return getattr(array, _REDUCTIONS[joins])(axes, keepdim=True) if axes else array

    def sum_into(self, out: Any, array: Any, axis: int) -> None:
        torch.sum(array, axis, dtype=out.dtype, out=out)

    def function(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(torch, _RENAMED.get(name, name))
        return function


LIBRARY = Torch()
