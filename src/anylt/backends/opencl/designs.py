"""Every way to run a problem on a target, best estimate first."""

from collections.abc import Iterator

from anylt.backends.opencl import blocked, direct, tiled
from anylt.backends.opencl.launches import Design, Machine
from anylt.problem import Problem

#: The kernel for large products, by the target's kind.
PRODUCT_KERNELS = {"cpu": blocked, "gpu": tiled}


def designs_for(
    problem: Problem, machine: Machine, workspace_limit: int, batch_invariant: bool
) -> list[Design]:
    """Every kernel adds a sum's terms in one order, so only splitting K, or a complex transpose, changes bits."""
    found = [*direct.designs(problem, machine, workspace_limit, may_split=not batch_invariant)]
    if problem.k and not problem.epilogue.reductions:
        products = PRODUCT_KERNELS[machine.target.kind].designs
        found += products(problem, machine)
        if problem.epilogue.lanes == 1 and not batch_invariant:
            found += _transposed(products(problem.transposed(), machine))
    return sorted(found, key=lambda design: design.cycles)


def _transposed(designs: Iterator[Design]) -> Iterator[Design]:
    for design in designs:
        (launch,) = design.launches
        swapped = launch._replace(places=(1, 0, *launch.places[2:]))
        yield design._replace(knobs=design.knobs | {"transposed": True}, launches=(swapped,))
