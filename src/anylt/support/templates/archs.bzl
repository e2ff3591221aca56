"""@BANNER@"""

@CATALOGS@

_DIGITS = "0123456789"

def _strip(text, prefixes, suffixes):
    for prefix in prefixes:
        if text.startswith(prefix):
            text = text[len(prefix):]
            break
    for suffix in suffixes:
        if text.endswith(suffix):
            return text[:-len(suffix)]
    return text

def _canonical(spelling):
    text = str(spelling).strip().lower()
    if text.startswith("gfx"):
        name = _strip(text, [], ["-real"]).split(":")[0].split("-xnack")[0].split("-sramecc")[0]
        number = name[3:]
        plain = len(number) in (3, 4) and number[:-1].isdigit() and number[-1] in _DIGITS + "abcdef"
        return name if (plain or name.endswith("-generic")) and number[0] in _DIGITS[1:] else None
    text = _strip(_strip(text, ["sm_", "sm", "compute_"], ["-real", "-virtual", "+ptx"]), [], ["a", "f"])
    number = text[:-2] + text[-1:] if text[-2:-1] == "." else text
    return "sm_" + number if len(number) in (2, 3) and number.isdigit() and number[0] != "0" else None

def anylt_supported_architectures(backend):
    """The architectures that `backend` supports."""
    if backend not in ANYLT_ARCHITECTURES:
        fail("anylt: backend %r is not one of %s" % (backend, ", ".join(ANYLT_ARCHITECTURES.keys())))
    return ANYLT_ARCHITECTURES[backend]["supported"]

def anylt_arch_support(backend, spelling):
    """Returns "yes", "no" or "unknown"."""
    supported, arch = anylt_supported_architectures(backend), _canonical(spelling)
    catalog = ANYLT_ARCHITECTURES[backend]
    if not arch or arch in catalog["unknown"]:
        return "unknown"
    if arch in supported:
        return "yes"
    if arch in catalog["unsupported"] or ("hip" if arch.startswith("gfx") else "cuda") not in catalog["runtimes"]:
        return "no"
    return catalog["unlisted"]

def anylt_filter_architectures(backend, architectures):
    """Those of `architectures` that `backend` supports, as they were spelled."""
    return [spelling for spelling in architectures if anylt_arch_support(backend, spelling) == "yes"]
