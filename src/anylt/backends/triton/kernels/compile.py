"""The compiling process: a job as JSON on standard input, a line of facts and the binary on standard output."""

import importlib
import json
import os
import sys
import tempfile
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from anylt.backends.triton.arguments import BRANCHES, Generated
from anylt.backends.triton.kernels import compat


def _module(name: str) -> Any:
    return importlib.import_module(f"anylt.backends.triton.kernels.{name}")


def constant_for(value: Any) -> Any:
    """A compile-time argument as the kernel takes it: see `Generated`."""
    return _module(value.module).render(**dict(value.arguments)) if isinstance(value, Generated) else value


def _source(variant: dict[str, Any]) -> Any:
    kernel = _module(variant["kernel"]).kernel
    constants: dict[tuple[int, ...], Any] = {}
    attributes: dict[tuple[int, ...], Any] = {}

    def type_of(node: list[Any], path: tuple[int, ...]) -> Any:
        kind, subject, *details = node
        if kind == "constant":
            constants[path] = constant_for(Generated(**subject) if isinstance(subject, dict) else subject)
            return "constexpr"
        if kind == "branch":
            children = [type_of(child, (*path, index)) for index, child in enumerate(details)]
            return BRANCHES[subject](*children) if subject in BRANCHES else tuple(children)
        if kind == "map":
            return compat.tensor_map_type(kernel, subject, details[0])
        if details[0] > 1:
            attributes[path] = [["tt.divisibility", details[0]]]
        return subject

    assert list(variant["signature"]) == kernel.arg_names, (
        "parameters are laid out in the order of the arguments"
    )
    signature = {name: type_of(node, (i,)) for i, (name, node) in enumerate(variant["signature"].items())}
    return compat.source(kernel, variant["name"], signature, constants, attributes)


def compile_variant(variant: str, arch: str, wave_size: int) -> Any:
    """Triton's compiled kernel for `Launch.variant()`."""
    described = json.loads(variant)
    nvidia = arch.startswith("sm_")
    target = GPUTarget("cuda", int(arch[3:]), wave_size) if nvidia else GPUTarget("hip", arch, wave_size)
    return triton.compile(_source(described), target, {"enable_fp_fusion": True, **described["options"]})


def main() -> None:
    job = json.load(sys.stdin)
    if job["background"]:
        os.nice(5)
    # The compiler prints its diagnostics to standard output.
    result = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory(prefix="anylt-") as folder:
        compat.use_throwaway_cache(folder)
        compiled = compile_variant(job["variant"], job["arch"], job["wave_size"])
    metadata = compiled.metadata
    assert not getattr(metadata, "global_scratch_size", 0), "the launcher gives no scratch memory"
    facts = {
        "name": metadata.name,
        "threads": metadata.num_warps * job["wave_size"],
        "shared_bytes": metadata.shared,
        "tensor_maps": [
            (m["block_size"], m["swizzle"]) for m in getattr(metadata, "tensordesc_meta", None) or ()
        ],
    }
    result.write(json.dumps(facts).encode() + b"\n" + compiled.kernel)
    result.flush()
    os._exit(0)  # the caller is waiting, and tearing down the compiler takes a while


if __name__ == "__main__":
    main()
