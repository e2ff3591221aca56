"""The `host` suite: the time that the calling thread spends in one small product, and in planning a new one."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from anylt import api, timing
from anylt.backends.triton.compiler import COMPILER
from anylt.bench.case import Case
from anylt.bench.check import Reference
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.results import Overhead, failure_text
from anylt.bench.rigs import Rig
from anylt.bench.session import Session
from anylt.measuring.reference import wrong_text

_SIDE, _WIDTH = 64, 4096
_PLANNED_ROWS = (range(1, 64, 2), range(1025, 4096, 96))
_CONTRACTIONS = (
    ("bij,bjk->bik", {"b": 4, "i": 32, "j": 32, "k": 32}),
    ("adb,cd->cba", {"a": 16, "b": 16, "c": 16, "d": 32}),
)
#: Our calls by name, the peer's name, and its call. Each is one lambda around the call as users write it, so that
#: all pay the same for being wrapped.
_Calls = tuple[dict[str, timing.Call], str, timing.Call]


def host_overheads(session: Session) -> Iterator[Overhead]:
    for rig in session.rigs.values():
        for dtype in ("bfloat16", "float32"):
            cases: list[AnyCase] = [Case(_SIDE, _SIDE, _SIDE, dtype)]
            # NumPy's einsum has no bfloat16.
            if (rig.name, dtype) != ("numpy", "bfloat16"):
                cases += [EinsumCase.of(*each, dtype=dtype) for each in _CONTRACTIONS]
            for case in cases:
                try:
                    yield from _compare(session, rig, case)
                except Exception as error:
                    yield Overhead(f"{rig.name} {case}", failure=failure_text(error))
    for rows in _PLANNED_ROWS:
        name = f"lt.plan {rows[0]}..{rows[-1]}x{_WIDTH}x{_WIDTH}, new shapes"
        try:
            yield _planning(session, name, rows)
        except Exception as error:
            yield Overhead(name, failure=failure_text(error))


def _planning(session: Session, name: str, rows: range) -> Overhead:
    def plan(m: int) -> tuple[float, str]:
        a, b = Case(m, _WIDTH, _WIDTH, session.default_dtype, "NT").specs()
        start = time.perf_counter()
        backend = api.plan(a, b, device=session.device, **session.options).backend
        return time.perf_counter() - start, backend

    # Their neighbours load the kernels.
    for m in rows:
        plan(m + 1)
    COMPILER.finish()
    seconds, backends = zip(*map(plan, rows), strict=True)
    return Overhead(name, statistics.median(seconds), statistics.mode(backends))


def _matmul_calls(rig: Rig, a: Any, b: Any, out: Any, options: dict[str, Any]) -> _Calls:
    plan = api.plan(a, b, out=out, **options)
    matmul, peer_matmul = api.matmul, getattr(rig.xp, rig.matmul_name)
    ours: dict[str, timing.Call] = {
        "plan(out=)": lambda: plan(a, b, out=out),
        "lt.matmul": (lambda: matmul(a, b, **options)) if options else lambda: matmul(a, b),
    }
    return ours, f"{rig.name}.{rig.matmul_name}", lambda: peer_matmul(a, b)


def _einsum_calls(rig: Rig, equation: str, a: Any, b: Any, options: dict[str, Any]) -> _Calls:
    einsum, peer_einsum = api.einsum, rig.xp.einsum
    ours = (lambda: einsum(equation, a, b, **options)) if options else lambda: einsum(equation, a, b)
    return {"lt.einsum": ours}, f"{rig.name}.einsum", lambda: peer_einsum(equation, a, b)


def _compare(session: Session, rig: Rig, case: AnyCase) -> list[Overhead]:
    a, b = operands = rig.operands(case, 1)[0]
    ours, peer, peer_call = (
        _einsum_calls(rig, case.equation, a, b, session.options)
        if isinstance(case, EinsumCase)
        else _matmul_calls(rig, a, b, rig.empty(case.out), session.options)
    )
    backend = case.plan(device=session.device, **session.options).backend
    calls = {name: [call] for name, call in (ours | {peer: peer_call}).items()}
    failures: dict[str, str] = {}
    seconds = timing.median_seconds(
        calls,
        timing.DispatchTimer(rig.drain),
        max(session.seconds, 0.05) * 5,
        lambda name, error: failures.setdefault(name, failure_text(error)),
    )
    reference = Reference(rig, case, operands)
    for name, call in ours.items():
        if name not in failures and not (accuracy := reference.accuracy(call())).right:
            failures[name] = wrong_text(accuracy)
    return [
        Overhead(f"{name} {case}", seconds.get(name), backend, peer, seconds.get(peer), failures.get(name))
        for name in ours
    ]
