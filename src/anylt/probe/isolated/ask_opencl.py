"""Lists the OpenCL devices. Drivers start threads that a forked child would lack, so the caller must not ask them."""

from collections.abc import Callable

from anylt.runtime import opencl


def main(report: Callable[[object], None]) -> None:
    report([*map(opencl.properties_of, opencl.all_devices())])
