"""AMD's GPUs, from the kernel driver's topology files."""

import os

from anylt.device import Device, Location
from anylt.files.locating import contents, listing
from anylt.probe.architectures import FACTS
from anylt.probe.fleet import Entry, Fleet
from anylt.probe.visibility import visible

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_RENDER_NODES = "/dev/dri"


def find_gpus() -> Fleet:
    root = os.environ.get("ANYLT_KFD_TOPOLOGY") or _NODES
    try:
        numbers = sorted(filter(str.isdecimal, os.listdir(root)), key=int)
    except FileNotFoundError:
        return Fleet(note="AMD's kernel driver is not loaded")
    except OSError as error:
        return Fleet(note=f"{root} cannot be read ({error.strerror})", complete=False)
    nodes = {folder: _properties(folder) for folder in (os.path.join(root, number) for number in numbers)}
    # The runtime skips a node that it may not read, so the others keep their order.
    unreadable = [folder for folder, node in nodes.items() if "simd_count" not in node]
    folders = [folder for folder, node in nodes.items() if node.get("simd_count") and _may_open(node)]
    notes = [f"{unreadable[0]}/properties cannot be read"] if unreadable else []

    hip_variable = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    for variable in ("ROCR_VISIBLE_DEVICES", hip_variable):
        uuids = [f"GPU-{nodes[folder].get('unique_id', 0):016x}" for folder in folders]
        folders = [folders[index] for index in visible(os.environ.get(variable), uuids)]
        if len(folders) < len(uuids):
            notes.append(f"{variable} hides {len(uuids) - len(folders)} of {len(uuids)} AMD GPUs")
    gpus = tuple(_gpu(ordinal, folder, nodes[folder]) for ordinal, folder in enumerate(folders))
    return Fleet(gpus, ", and ".join(notes), complete=not unreadable)


def _properties(folder: str) -> dict[str, int]:
    lines = map(bytes.split, contents(os.path.join(folder, "properties")).splitlines())
    return {
        words[0].decode(errors="replace"): int(words[1])
        for words in lines
        if len(words) == 2 and words[1].isdigit() and len(words[1]) <= 20
    }


def _may_open(node: dict[str, int]) -> bool:
    """A container can show every node, and pass on the render devices of a few."""
    minor = node.get("drm_render_minor")
    return not (minor and os.path.isdir(_RENDER_NODES)) or os.path.exists(f"{_RENDER_NODES}/renderD{minor}")


def _arch(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}" if 0 < major < 100 and max(minor, stepping) < 16 else ""


def _claimed_arch() -> str:
    parts = os.environ.get(_OVERRIDE, "").strip().split(".")
    well_formed = len(parts) == 3 and all(part.isdecimal() and len(part) < 4 for part in parts)
    return _arch(*map(int, parts)) if well_formed else ""


def _gpu(ordinal: int, folder: str, node: dict[str, int]) -> Entry:
    version = node.get("gfx_target_version", 0)
    real = _arch(version // 10000, version // 100 % 100, version % 100)
    arch, name, caveat = _claimed_arch() or real, _product_name(node), ""
    if arch != real:
        caveat = f"{_OVERRIDE} makes this {real or 'GPU'} pose as {arch}"
        name += f", {real or 'unknown'} by hardware, overridden by {_OVERRIDE}"
    banks_folder = os.path.join(folder, "mem_banks")
    banks = [_properties(os.path.join(banks_folder, bank)) for bank in listing(banks_folder)]
    simds_a_unit = node.get("simd_per_cu")
    device = Device(
        Location("hip", ordinal),
        name,
        arch,
        compute_units=node["simd_count"] // simds_a_unit if simds_a_unit else 0,
        chiplets=node.get("num_xcc") or 1,
        memory_bytes=sum(bank.get("size_in_bytes", 0) for bank in banks),
        shared_memory_bytes=node.get("lds_size_in_kb", FACTS[real].shared_kib if real in FACTS else 0) << 10,
        clock_hz=node.get("max_engine_clk_fcompute", 0) * 1e6,
    )
    return Entry(device, caveat)


def _product_name(node: dict[str, int]) -> str:
    path = f"/sys/class/drm/renderD{node.get('drm_render_minor')}/device/product_name"
    return contents(path).decode(errors="replace").strip() or "AMD GPU"
