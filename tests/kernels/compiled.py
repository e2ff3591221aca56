"""Compiles a launch in this process, and reads the machine code."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from anylt.probe import architectures, capabilities


class _Code:
    def instructions(self, pattern):
        """Those that start with a match."""
        return [text for text in self._instructions if re.match(pattern, text)]


class NvidiaCode(_Code):
    def __init__(self, kernel):
        import triton

        self.ptx, self.metadata = kernel.asm["ptx"], kernel.metadata
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(kernel.kernel)
            usage = _output_of(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path)
            sass = _output_of(triton.knobs.nvidia.nvdisasm.path, "--print-code", path)
        #: REG, STACK (where spills go), SHARED (static) and others.
        self.resources = {name: int(amount) for name, amount in re.findall(r"\b([A-Z]+):(\d+)", usage)}
        self._instructions = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([^;]+);", sass)


class AmdCode(_Code):
    def __init__(self, kernel):
        assembly, self.metadata = kernel.asm["amdgcn"], kernel.metadata
        #: vgpr_spill_count, private_segment_fixed_size (where spills go), Occupancy (waves a SIMD) and others.
        self.resources = {
            name: int(amount) for name, amount in re.findall(r"(?m)^[\s;.-]+(\w+): +(\d+)$", assembly)
        }
        self._instructions = re.findall(r"(?m)^\t([a-z][^;\n]*)", assembly)


def _output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cache
def _compile(variant, arch):
    from anylt.backends.triton.kernels.compile import compile_variant

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", folder)
        patch.setenv("TRITON_DISABLE_LINE_INFO", "1")
        kernel = compile_variant(variant, arch, capabilities.wave_size(arch))
        return (AmdCode if architectures.runtime_of(arch) == "hip" else NvidiaCode)(kernel)


def compiled(launch, device):
    return _compile(launch.variant(), device.arch)
