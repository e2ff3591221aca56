"""What our compiler can generate for an architecture, joined with what the hardware has."""

import json
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from anylt.device import Device
from anylt.files import elf
from anylt.probe import compiler
from anylt.probe.answer import Support
from anylt.probe.architectures import BEYOND_THE_COMPILER, FACTS, canonical, runtime_of

#: Every feature, with words that complete "it has ...".
FEATURES = {
    "compiles": "a code generator",
    "matrix_cores": "matrix instructions for float16",
    "matrix_bfloat16": "matrix instructions for bfloat16",
    "matrix_int8": "matrix instructions for int8",
    "matrix_float64": "matrix instructions for float64",
    "matrix_tf32": "matrix instructions for TF32",
    "fp8": "matrix instructions for FP8",
    "fp8_ocp": "matrix instructions for FP8 in the OCP encoding",
    "fp8_fnuz": "matrix instructions for FP8 in the FNUZ encoding",
    "wgmma": "asynchronous warp-group matrix instructions",
    "tensor_memory": "matrix instructions that sum in tensor memory",
    "tma": "a tensor memory accelerator",
    "dependent_launch": "dependent launch, which starts a kernel before the previous one ends",
    "atomics": "acquire-release atomics",
    "stream_k": "the acquire-release atomics with which Stream-K joins partial sums",
    "xcc_mapping": "several chiplets to map tiles onto",
    "wave32": "waves of 32 lanes",
    "wave64": "waves of 64 lanes",
}
#: Features that follow from any one of some probed ones.
_IMPLIED = {"fp8": ("fp8_ocp", "fp8_fnuz"), "stream_k": ("atomics",)}


class Capabilities(NamedTuple):
    #: Whether the installed compiler can target the architecture. Unless it can, there are no features.
    support: Support
    features: frozenset[str] = frozenset()


def compiler_version() -> str | None:
    return compiler.installed().version or None


def compiler_is_present() -> bool:
    """Whole or not."""
    return bool(compiler.installed().folder)


def features(arch: str) -> frozenset[str]:
    """Empty if the compiler cannot target `arch`; `capabilities(arch).support.reason` then says why."""
    return capabilities(arch).features


def device_features(device: Device) -> frozenset[str]:
    """As `features`, for this very GPU: a partition has fewer chiplets than its architecture."""
    return with_chiplets(features(device.arch), device.chiplets)


def wave_size(arch: str) -> int:
    """The lanes in a wave (a warp), or 0 if the compiler cannot target `arch`."""
    return lanes_in(features(arch))


def lanes_in(found: frozenset[str]) -> int:
    return next((size for size in (32, 64) if f"wave{size}" in found), 0)


@cache
def capabilities(arch: str) -> Capabilities:
    if name := canonical(arch):
        return survey([name], thorough=True)[name]
    return Capabilities(Support("no", f"Triton compiles for GPUs, and {arch!r} names none", "table"))


def survey(archs: Sequence[str], *, thorough: bool) -> dict[str, Capabilities]:
    """Shipped or cached results, and one run of the probes for the rest.

    Unless `thorough`, only `support` holds.
    """
    found, missing = {}, []
    for arch in archs:
        if problem := compiler.problem_for(runtime_of(arch)):
            found[arch] = Capabilities(Support("no", problem, "installed files"))
        elif compiler.installed().stock and arch in (table := shipped(compiler.installed().version)):
            found[arch] = _from_probes(arch, table[arch])
        else:
            missing.append(arch)
    return found | _cached_or_probed(missing, thorough) if missing else found


@cache
def shipped(version: str) -> dict[str, list[str]]:
    try:
        with open(compiler.shipped_path(version), "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return {}


def of_newest_release(arch: str) -> Capabilities:
    """What installing Triton would give."""
    version = compiler.shipped_versions()[-1]
    if arch not in shipped(version):
        reason = f"{arch} is not in anylt's table; ask where Triton is installed, and it will be probed"
        return Capabilities(Support("unknown", reason, "table"))
    found = _from_probes(arch, shipped(version)[arch], version)
    reason = found.support.reason
    if found.support and not compiler_is_present():
        reason += f", but {compiler.installed().problem}"
    return found._replace(support=Support(found.support.answer, reason, "table"))


def of_hardware(arch: str) -> Capabilities:
    """What the architecture has, whatever the compiler: all that any shipped release could generate, and more."""
    probed = {name for version in compiler.shipped_versions() for name in shipped(version).get(arch, ())}
    if not probed:
        return Capabilities(Support("unknown", f"anylt has no facts on {arch}; ask about triton", "table"))
    found = _from_probes(arch, [*probed, *BEYOND_THE_COMPILER.get(arch, ())])
    return found._replace(support=Support("yes", f"{arch} is in anylt's table", "table"))


def _from_probes(arch: str, probed: Sequence[str], version: str = "") -> Capabilities:
    triton = f"Triton {version or compiler_version()}"
    if "compiles" not in probed:
        reason = f"{triton} cannot compile for {arch}; use another backend, or a Triton that can"
        return Capabilities(Support("no", reason, "compiled"))
    implied = [name for name, sources in _IMPLIED.items() if any(source in probed for source in sources)]
    joined = with_chiplets(frozenset((*probed, *implied)), FACTS[arch].chiplets if arch in FACTS else 1)
    return Capabilities(Support("yes", f"{triton} compiles for {arch}", "compiled"), joined)


def with_chiplets(found: frozenset[str], chiplets: int) -> frozenset[str]:
    return found | {"xcc_mapping"} if found and chiplets > 1 else found - {"xcc_mapping"}


def _cached_or_probed(archs: list[str], thorough: bool) -> dict[str, Capabilities]:
    from anylt import cache as disk

    def key(arch: str) -> str:
        return f"{compiler.installed().identity} {elf.identity(compiler.PROBES_PATH)} {arch} {thorough}"

    probed = {arch: json.loads(entry) for arch in archs if (entry := disk.load("capabilities", key(arch)))}
    failure = ""
    if missing := [arch for arch in archs if arch not in probed]:
        from anylt.probe.compiling import run_probes

        fresh, failure = run_probes(missing, thorough=thorough)
        for arch, names in fresh.items():
            disk.store("capabilities", key(arch), json.dumps(names).encode())
        probed |= fresh
    reason = f"the probe of Triton {compiler_version()} {failure}; check that `import triton` works"
    unsettled = Capabilities(Support("unknown", reason, "compiled"))
    return {arch: _from_probes(arch, probed[arch]) if arch in probed else unsettled for arch in archs}
