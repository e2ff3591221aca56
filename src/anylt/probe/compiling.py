"""Runs the capability probes. `python -m anylt.probe.compiling` ships the installed Triton's results."""

import json
import os
import tempfile
from collections.abc import Sequence

from anylt.probe import compiler
from anylt.probe.architectures import KNOWN
from anylt.probe.isolation import run_isolated

SECONDS_TO_START, SECONDS_AN_ARCHITECTURE = 60, 30


def run_probes(archs: Sequence[str], *, thorough: bool) -> tuple[dict[str, list[str]], str]:
    """The features of each architecture that could be settled, and why the others could not.

    Unless `thorough`, only whether it compiles at all is probed.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="anylt-probe-", ignore_cleanup_errors=True) as scratch:
            return _run_until_done(list(archs), thorough, scratch)
    except OSError as error:
        return {}, f"has no temporary folder ({error})"


def _run_until_done(pending: list[str], thorough: bool, scratch: str) -> tuple[dict[str, list[str]], str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TRITON_") or name in compiler.TOOL_VARIABLES
    } | {"TRITON_CACHE_DIR": scratch, "TMPDIR": scratch}
    shown: dict[str, list[list[str]]] = {}
    failure = ""
    while pending and not failure:
        seconds = SECONDS_TO_START + SECONDS_AN_ARCHITECTURE * len(pending)
        outcome = run_isolated(compiler.PROBES_PATH, [pending, thorough, shown], seconds, environment)
        shown |= dict(outcome.results)
        if not outcome.failure:
            pending = []
        elif outcome.results:
            arch = outcome.results[-1][0]
            aborted = outcome.crashed or "LLVM ERROR" in outcome.failure
            # After an abort a new process carries on, with the next architecture if this one never compiled.
            pending = pending[pending.index(arch) + (aborted and not any(shown[arch])) :]
            failure = "" if aborted else outcome.failure
        else:
            failure = outcome.failure
    settled = {arch: probes for arch, probes in shown.items() if arch not in pending}
    return {arch: sorted(set().union(*probes)) for arch, probes in settled.items()}, failure


def _ship() -> None:
    found, failure = run_probes(KNOWN, thorough=True)
    if failure:
        raise SystemExit(f"the probe {failure}")
    lines = ",\n".join(f"  {json.dumps(arch)}: {json.dumps(found[arch])}" for arch in KNOWN)
    with open(compiler.shipped_path(compiler.installed().version), "w") as file:
        file.write(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _ship()
