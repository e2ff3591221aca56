"""Turns the cases that were listed into those that are run."""

import os
from collections.abc import Iterable
from dataclasses import replace

from anylt.bench.contraction import AnyCase
from anylt.bench.results import Section
from anylt.device import HOST, Device

#: Measuring takes the operands, the results of several contenders, and their temporary copies.
_COPIES = 3


def distinct(cases: Iterable[AnyCase]) -> list[AnyCase]:
    """The first of each group of equal cases, with the counts of all."""
    found: dict[AnyCase, AnyCase] = {}
    for case in cases:
        if (first := found.get(case)) is None:
            found[case] = case
        elif first.count or case.count:
            found[case] = replace(first, count=(first.count or 1) + (case.count or 1))
    return [*found.values()]


def drop_duplicates(section: Section) -> None:
    listed, section.cases = len(section.cases), distinct(section.cases)
    if listed > len(section.cases):
        section.notes.append(f"Duplicates were timed once: {len(section.cases)} of {listed} cases differ.")


def _memory_bytes(device: Device) -> int:
    """0 if it is not known."""
    if device.location == HOST and hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return device.memory_bytes


def drop_too_large(section: Section, device: Device) -> None:
    """Moves them to the section's `too_large`, each with the reason."""
    memory = _memory_bytes(device)
    for case in section.cases:
        needed = _COPIES * sum(spec.byte_range()[1] for spec in (*case.specs(), case.out))
        if 0 < memory < needed:
            section.too_large[case] = (
                f"not attempted: measuring it takes about {needed / 2**30:,.1f} GiB, "
                f"and {device.location} has {memory / 2**30:,.1f}"
            )
    section.cases = [case for case in section.cases if case not in section.too_large]
