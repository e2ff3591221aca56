"""NVIDIA's GPUs, as a subprocess saw them: this process loads nothing, and so stays safe to fork."""

import itertools
import json
import os
from typing import Any

from anylt.device import Device, Location
from anylt.files import elf, locating
from anylt.probe.architectures import FACTS
from anylt.probe.fleet import Entry, Fleet
from anylt.probe.visibility import visible

SECONDS = 20


def find_gpus() -> Fleet:
    nvml, driver = _find("libnvidia-ml.so.1"), _find("libcuda.so.1")
    if not (nvml or driver):
        return Fleet(note="NVIDIA's driver is not installed")
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is not None and selection.strip() in ("", "-1"):
        return Fleet(note="CUDA_VISIBLE_DEVICES hides every NVIDIA GPU")
    listed = _ask("ask_nvml", nvml, []) if nvml else {"failure": "is not installed"}
    if driver and _needs_the_driver(listed):
        seen = _ask("ask_cuda_driver", driver, [selection, os.environ.get("CUDA_DEVICE_ORDER")])
        if "failure" not in seen:
            gpus = (Device(Location("cuda", ordinal), **gpu) for ordinal, gpu in enumerate(seen["gpus"]))
            return Fleet(tuple(map(Entry, gpus)), seen["note"])
        if "failure" in listed:
            listed = {"failure": f"{listed['failure']}, and the driver {seen['failure']}"}
    if "failure" in listed:
        return Fleet(note=f"NVML {listed['failure']}; check that nvidia-smi works", complete=False)
    return _visible_fleet(listed, selection)


def _find(name: str) -> str | None:
    system = (os.path.join(folder, name) for folder in locating.SYSTEM_FOLDERS)
    copies = itertools.chain(locating.on_library_path(name), locating.registered(name), system)
    return next(filter(os.path.lexists, copies), None)


def _needs_the_driver(listed: dict[str, Any]) -> bool:
    """NVML lists whole GPUs by bus. Only the driver knows MIG instances, and which model it puts first."""
    if "failure" in listed:
        return True
    mixed = len({gpu["name"] for gpu in listed["gpus"]}) > 1
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return (mixed and not by_bus) or any(gpu["mig"] or not gpu["arch"] for gpu in listed["gpus"])


def _machine_state() -> list[Any]:
    """What can change the GPUs open to this process: a boot, a driver, a container, a MIG layout."""
    files = ("/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version", "/proc/self/cgroup")
    instances = "/proc/driver/nvidia/capabilities"
    return [
        os.uname().nodename,
        os.getuid(),
        os.environ.get("NVIDIA_VISIBLE_DEVICES"),
        [locating.contents(path) for path in files],
        sorted(name for name in locating.listing("/dev") if name.startswith("nvidia")),
        [sorted(locating.listing(f"{instances}/{gpu}/mig")) for gpu in sorted(locating.listing(instances))],
    ]


def _ask(program: str, library: str, settings: list[str | None]) -> dict[str, Any]:
    """Starting either library takes from tens of milliseconds to seconds, so its answer is kept on disk."""
    from anylt import cache as disk

    path = os.path.join(os.path.dirname(__file__), "isolated", f"{program}.py")

    def key() -> str:
        return repr([elf.identity(path), elf.identity(library), settings, _machine_state()])

    if entry := disk.load("devices", key()):
        return dict(json.loads(entry))
    from anylt.probe.isolation import run_isolated

    outcome = run_isolated(path, [library], SECONDS, standard_library_only=program == "ask_nvml")
    if not outcome.results:
        return {"failure": outcome.failure or "ended the process"}
    answer: dict[str, Any] = outcome.results[0]
    # A failure may pass. The key is taken anew, because starting the library can create device nodes.
    if "failure" not in answer and all(gpu["arch"] for gpu in answer["gpus"]):
        disk.store("devices", key(), json.dumps(answer).encode())
    return answer


def _visible_fleet(listed: dict[str, Any], selection: str | None) -> Fleet:
    gpus = listed["gpus"]
    chosen = visible(selection, [gpu["uuid"] for gpu in gpus], repeat_hides_all=True)
    hidden = len(gpus) - len(chosen)
    note = f"CUDA_VISIBLE_DEVICES hides {hidden} of {len(gpus)} NVIDIA GPUs" if hidden else listed["note"]
    return Fleet(tuple(Entry(_device(ordinal, gpus[index])) for ordinal, index in enumerate(chosen)), note)


def _device(ordinal: int, gpu: dict[str, Any]) -> Device:
    facts = FACTS.get(gpu["arch"])
    return Device(
        Location("cuda", ordinal),
        gpu["name"],
        gpu["arch"],
        compute_units=gpu["lanes"] // facts.lanes if facts else 0,
        memory_bytes=gpu["memory_bytes"],
        shared_memory_bytes=facts.shared_kib << 10 if facts else 0,
        bandwidth=2 * gpu["memory_megahertz"] * 1e6 * gpu["memory_bus_bits"] / 8,
        clock_hz=gpu["megahertz"] * 1e6,
    )
