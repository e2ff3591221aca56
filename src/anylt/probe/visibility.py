"""The lists in CUDA_VISIBLE_DEVICES and its kin."""

from collections.abc import Sequence


def visible(selection: str | None, uuids: Sequence[str], repeat_hides_all: bool = False) -> list[int]:
    """The positions that `selection` picks, by index or by the start of a UUID, in its order.

    As in the runtimes, the list ends at the first entry that names no GPU, several, or one named before.
    After that last mistake CUDA shows no GPU at all.
    """
    if selection is None:
        return list(range(len(uuids)))
    chosen: list[int] = []
    for entry in selection.lower().split(",", len(uuids)):
        entry = entry.strip()
        if entry.isdecimal() and len(entry) < 10:
            named = [int(entry)] * (int(entry) < len(uuids))
        else:
            named = [i for i, uuid in enumerate(uuids) if len(entry) > 4 and uuid.lower().startswith(entry)]
        if len(named) != 1:
            break
        if named[0] in chosen:
            return [] if repeat_hides_all else chosen
        chosen += named
    return chosen
