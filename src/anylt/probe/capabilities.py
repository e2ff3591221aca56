"""What our compiler can generate for an architecture."""

_FEATURES = {
    "sm_80": {"matrix_cores"},
    "sm_90": {"matrix_cores", "tma", "wgmma", "dependent_launch"},
    "sm_100": {"matrix_cores", "tma", "dependent_launch"},
}


def features(arch: str) -> frozenset[str]:
    return frozenset(_FEATURES.get(arch, _FEATURES["sm_80"]))
