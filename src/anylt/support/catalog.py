"""A backend's answer for every architecture at once: the one source of the lists and of all generated files."""

from typing import NamedTuple

from anylt.probe import capabilities, libraries
from anylt.probe.answer import Answer, Support
from anylt.probe.architectures import KNOWN, in_order, runtime_of
from anylt.support import targets


class Catalog(NamedTuple):
    supported: tuple[str, ...]
    unsupported: tuple[str, ...]
    unknown: tuple[str, ...]
    #: The answer for an architecture of these runtimes that is in none of the lists. Any other gets "no".
    unlisted: Answer
    runtimes: tuple[str, ...]
    #: Whether it describes an installed build, rather than what can be built.
    installed: bool
    reasons: dict[str, str]


def catalog(backend: str, installed: bool = True) -> Catalog:
    targets.check_backend(backend, targets.GPU_BACKENDS)
    runtimes = targets.runtimes_of(backend)
    archs = [arch for arch in KNOWN if runtime_of(arch) in runtimes]
    answers: dict[str, Support] = {}
    unlisted: Answer = "unknown"
    if backend == "triton":
        if installed := installed and capabilities.compiler_is_present():
            # One subprocess for all that no shipped result covers.
            answers = {
                arch: found.support for arch, found in capabilities.survey(archs, thorough=False).items()
            }
    else:
        archs += libraries.LIBRARIES[backend].buildable
        if installed := installed and libraries.has_files(backend):
            archs += libraries.installed_build(backend).archs
            unlisted = libraries.unlisted_answer(backend)
    answers = {
        arch: answers[arch] if arch in answers else targets.arch_support(backend, arch, installed)
        for arch in in_order(set(archs))
    }
    yes, no, unknown = (
        tuple(arch for arch, support in answers.items() if support.answer == answer)
        for answer in ("yes", "no", "unknown")
    )
    reasons = {arch: support.reason for arch, support in answers.items()}
    return Catalog(yes, no, unknown, unlisted, runtimes, installed, reasons)
