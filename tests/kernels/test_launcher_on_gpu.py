"""Our launcher against Triton's own."""

import pytest

from anylt.backends.triton.arguments import Address, Scalar
from anylt.probe import capabilities
from support.cases import Call, Case, cases
from support.kernels import launches_of, materialise, points_of, tile_size
from support.layouts import TRANSPOSED
from support.targets import Size

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    # Triton's launcher asks PyTorch for the device and the stream.
    pytest.mark.on(library="torch", backend="triton"),
    pytest.mark.size(Size.MEDIUM),
]


def launch_through_triton(launch, arch, addresses, scalars):
    from anylt.backends.triton.kernels.compile import compile_variant

    def value_of(leaf):
        if isinstance(leaf, Address):
            return addresses[leaf.source] + leaf.offset
        return float(scalars[leaf.which]) if isinstance(leaf, Scalar) else leaf.value

    compiled = compile_variant(launch.variant(), arch, capabilities.wave_size(arch))
    arguments = [materialise(tree, value_of, lambda constant: constant) for tree in launch.arguments.values()]
    compiled[launch.blocks, 1, 1](*arguments)


@cases(
    {
        "fused": Case((2, 72, 904), (2, 904, 88), c=(72, 88), bias=(88,), alpha=0.3, beta=-1.7),
        "float64": Case((69, 901), (901, 83), "float64", alpha=0.3, layouts={"b": TRANSPOSED}),
    }
)
def test_the_same_bits_as_tritons_launcher(target, case, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    call = Call(target, case)
    plan = call.plan()
    points = [x for x in points_of(case, plan.device) if x.kernel == "portable" and not x.packings]
    point = max(points, key=lambda x: (x.tiling.schedule.shared > 0, tile_size(x)))
    assert point.tiling.schedule.shared, "the workspace's address should matter too"
    ours, theirs = call.new_out(), call.new_out()
    plan.with_algorithm(point.algorithm())(**call.inputs, out=ours.array)

    workspace = target.arrays.empty((point.tiling.workspace_bytes,), "uint8")
    addresses = [array.data_ptr() for array in (*call.inputs.values(), theirs.array, workspace)]
    (launch,) = launches_of(point, plan.device)
    launch_through_triton(launch, plan.device.arch, addresses, (case.alpha, case.beta))
    call.verify_out(theirs)
    assert ours.read().tobytes() == theirs.read().tobytes()
