"""A machine made of files: a topology tree, stand-ins for NVIDIA's libraries, and installs of the vendors'."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import anylt
from anylt.probe import opencl

MI300X = {
    "gfx_target_version": 90402,
    "simd_count": 1216,
    "simd_per_cu": 4,
    "num_xcc": 8,
    "lds_size_in_kb": 64,
}
MI300X_PARTITION = MI300X | {"simd_count": 152, "num_xcc": 1}
MI210 = MI300X | {"gfx_target_version": 90010, "simd_count": 416, "num_xcc": 1, "unique_id": 0xABC}
RX7900 = MI300X | {"gfx_target_version": 110000, "simd_count": 192, "simd_per_cu": 2, "num_xcc": 1}
INTEGRATED = RX7900 | {"gfx_target_version": 100306, "simd_count": 4}
CPU_NODE = {"cpu_cores_count": 16, "simd_count": 0}


def shared_object(machine_code=(), ptx=()):
    """The bytes of a library with a section of GPU code for these compute capabilities."""
    kinds = [(2, capability) for capability in machine_code] + [(1, capability) for capability in ptx]
    images = b"".join(
        struct.pack("<HHIQ12xI32x8x", kind, 0x101, 64, 8, capability) for kind, capability in kinds
    )
    code = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(images)) + images if images else b""
    names = b"\0.shstrtab\0.nv_fatbin\0".ljust(64, b"\0")
    sections = [(0, 0, 0), (1, 64, len(names)), (11, 128, len(code))]
    header = struct.pack("<6s34xQ10xHHH", b"\x7fELF\x02\x01", 128 + len(code), 64, len(sections), 1)
    return header + names + code + b"".join(struct.pack("<I20xQQ24x", *section) for section in sections)


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Machine:
    def __init__(self, root, monkeypatch, stand_ins):
        self.root, self.monkeypatch, self.stand_ins = root, monkeypatch, stand_ins
        self.nodes = root / "nodes"
        for name in list(os.environ):
            if name.endswith("_VISIBLE_DEVICES") or name.startswith(("HSA_", "HIPBLASLT_", "CUDA_DEVICE_")):
                monkeypatch.delenv(name)
        self.set(
            ANYLT_CACHE_DIR=root / "cache",
            ANYLT_KFD_TOPOLOGY=self.nodes,
            OCL_ICD_VENDORS=root,
            FAKE_LOG=write(root / "log"),
            PYTHONPATH=Path(anylt.__file__).parents[1],
        )
        # An earlier test may have started the real drivers in this process.
        monkeypatch.setattr(opencl, "_started", opencl.Listing)
        self._generation = 0
        self.nvidia()

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def nvidia(self, *capabilities, fault="", driver=False):
        """Hides any real driver too. Without `driver`, that file is there but does not load."""
        self._generation += 1
        folder = self.root / f"driver{self._generation}"
        write(folder / "libnvidia-ml.so.1", self.stand_ins["nvml"])
        write(folder / "libcuda.so.1", self.stand_ins["driver"] if driver else b"")
        self.set(LD_LIBRARY_PATH=folder, FAKE_GPUS=" ".join(map(str, capabilities)), FAKE_FAULT=fault)
        return folder

    def starts(self):
        """(library, process) for each time that a stand-in was started."""
        return [tuple(line.split()) for line in (self.root / "log").read_text().splitlines()]

    def amd(self, *gpus):
        for number, node in enumerate((CPU_NODE, *gpus)):
            lines = "".join(f"{name} {value}\n" for name, value in node.items())
            write(self.nodes / str(number) / "properties", lines)

    def library(self, name, content=None):
        stem = "libcublasLt.so.13" if name == "cublaslt" else f"lib{name}.so.1"
        path = write(self.root / "rocm/lib" / stem, shared_object() if content is None else content)
        self.set(**{f"ANYLT_{name.upper()}_LIBRARY": path})
        return path

    def hipblaslt(self, *archs, files=()):
        folder = self.library("hipblaslt").parent / "hipblaslt/library"
        for name in (*(f"TensileLibrary_lazy_{arch}.dat" for arch in archs), *files):
            write(folder / name, b"index")
        return folder

    def hiptensor(self, listing=None):
        folder = self.library("hiptensor").parent
        if listing is not None:
            write(folder / "cmake/hiptensor/hiptensorSupportedArchitectures.cmake", listing)


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(source):
    """What a new interpreter prints. It must print nothing else."""
    done = run(sys.executable, "-c", f"import anylt as lt\n{source}")
    assert done.stderr == ""
    return done.stdout.splitlines()
