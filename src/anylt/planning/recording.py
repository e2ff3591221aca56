"""With ANYLT_RECORD, appends a line to a file for each product that runs. `anylt bench` and `anylt tune` read it."""

import os
import warnings
from functools import cache
from typing import Any

from anylt.backends.base import Launcher
from anylt.binding import TERMS
from anylt.errors import InvalidInput
from anylt.modes import in_order_of
from anylt.request import Request

VARIABLE, PREFIX = "ANYLT_RECORD", "anylt-record "


def recorded(launch: Launcher, request: Request) -> Launcher:
    """`launch` itself unless the variable is set, so that a call pays nothing for it."""
    path = os.environ.get(VARIABLE)
    if not path or 0 in request.shape or not (request.multiplies or request.extents):
        return launch
    descriptor, line = _opened(os.path.abspath(os.path.expanduser(path))), _line(request).encode()

    def launch_and_record(*arguments: Any) -> None:
        launch(*arguments)
        try:
            # One unbuffered write keeps the lines of several processes apart, and a crash loses none.
            os.write(descriptor, line)
        except OSError as error:
            warnings.warn(
                f"{VARIABLE}: {path} is missing calls: {error.strerror}", RuntimeWarning, stacklevel=1
            )

    return launch_and_record


@cache
def _opened(path: str) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise InvalidInput(f"{VARIABLE}: {path} cannot be written: {error.strerror}") from None


def _line(request: Request) -> str:
    epilogue = request.epilogue
    values = (_contraction(request) if request.extents else _matmul(request)) | {
        "out_type": request.out.dtype,
        "terms": ",".join(name for name in TERMS if any(x.startswith(name) for x in epilogue.inputs)),
        "activation": epilogue.label,
        "reduction": epilogue.results[-1].reduction,
        "precision": request.constraints.precision,
    }
    return (
        PREFIX
        + " ".join(f"{name}={value}" for name, value in values.items() if value not in (None, ""))
        + "\n"
    )


def _matmul(request: Request) -> dict[str, Any]:
    problem = request.problem
    values: dict[str, Any] = dict(zip("mnk", (*problem.spans, problem.k), strict=True))
    operands = {"a": problem.a, "b": problem.b}
    for name, x in operands.items():
        is_transposed = x.row == 1 != x.column
        values[f"{name}_type"], values[f"trans{name}"] = x.dtype, "NT"[is_transposed]
        values[f"ld{name}"] = abs(x.column if is_transposed else x.row)
    return values | {
        "batch": problem.batch_size,
        "shared": "".join(name for name, x in operands.items() if x.batch and not any(x.batch)),
        "alignment": min(x.alignment for x in operands.values()),
    }


def _contraction(request: Request) -> dict[str, Any]:
    """With each array's labels in the order of its memory, so that dense arrays would do the same work."""
    from opt_einsum import get_symbol

    labels = {
        mode: get_symbol(place) for place, mode in enumerate(sorted(request.modes, key=lambda x: x.axes))
    }
    # With nothing to multiply, the operand is the epilogue's first input.
    places = (0, 1) if request.multiplies else (request.factors,)
    *inputs, output = (
        "".join(labels[mode] for mode in in_order_of(request.modes, place)[::-1] if mode.strides[place])
        for place in (*places, -1)
    )
    return {
        "equation": f"{','.join(inputs)}->{output}",
        "extents": ",".join(f"{label}={mode.length}" for mode, label in labels.items()),
        **{f"{name}_type": request.specs[place].dtype for name, place in zip("ab", places, strict=False)},
    }
