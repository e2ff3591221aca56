"""How a box that is `Held` in shared memory comes from global memory, or leaves for it."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Held, Streaming
from anylt.backends.triton.kernels import bytes_moving, common


@gluon.jit
def _flat(COUNT: constexpr) -> tensor:
    """Indices of which each thread has COUNT, a power of two."""
    return gl.arange(0, COUNT * 32 * gl.num_warps(), gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))


@gluon.jit
def places(index: tensor, along: "tuple[tensor, ...]") -> tensor:
    return common.offsets(index, along[0], along[1]).to(gl.int32)


@gluon.jit
def pieces_of(x: Held, SIZE: constexpr, COUNT: constexpr) -> "tuple[tensor, ...]":
    """For each piece that a thread copies: a byte in it, from the box's start in global and in shared memory."""
    found = ()
    for turn in gl.static_range(COUNT):
        piece = gl.minimum(_flat(1) + turn * 32 * gl.num_warps(), x.runs * x.run_pieces - 1)
        run = common.quotient(piece, x.by_run_pieces)
        within = gl.minimum((piece - run * x.run_pieces) * 16, x.run_bytes - SIZE)
        found += ((places(run, x.global_runs) + within, places(run, x.shared_runs) + within),)  # type: ignore[assignment]
    return found


@gluon.jit
def list_runs(out: Held, table: tensor) -> None:
    for first in range(0, out.runs, 32 * gl.num_warps()):
        run = gl.minimum(first + _flat(1), out.runs - 1)
        bytes_moving.write_pair(table + 8 * run, places(run, out.global_runs), places(run, out.shared_runs))


@gluon.jit
def _drain_in_bulk(out: Held, table: tensor, shared: tensor, start: tensor) -> None:
    # Neighbouring runs go to different warps, since a warp starts one copy at a time.
    runs = _flat(1) % 32 * gl.num_warps() + _flat(1) // 32
    for first in range(0, out.runs, 32 * gl.num_warps()):
        far, near = bytes_moving.read(table + 8 * gl.minimum(first + runs, out.runs - 1), 8)
        head = -(start.to(gl.int32) + far) & 31
        count = gl.where(first + runs < out.runs, out.run_bytes - head & -32, 0)
        bytes_moving.start_bulk_store(start + (far + head), shared + near + head, count)
    bytes_moving.close_bulk_stores()


@gluon.jit
def _drain_in_pieces(out: Held, table: tensor, shared: tensor, start: tensor, COUNT: constexpr) -> None:
    total = out.runs * out.run_pieces
    for first in range(0, total, COUNT * 32 * gl.num_warps()):
        piece = gl.minimum(first + _flat(COUNT), total)
        run = common.quotient(gl.minimum(piece, total - 1), out.by_run_pieces)
        far, near = bytes_moving.read(table + 8 * run, 8)
        within, head = (piece - run * out.run_pieces) * 16, -(start.to(gl.int32) + far) & 31
        words = bytes_moving.read(shared + near + head + within, 16)
        is_whole = head + (within | 16) <= out.run_bytes - 16
        bytes_moving.write_global(start + (far + head + within), words, is_whole, 16)


@gluon.jit
def drain(out: Held, table: tensor, shared: tensor, start: tensor, how: Streaming) -> None:
    """Stores the whole sectors of each run, and then what it has of the sectors at its two ends.

    A sector that one instruction does not fill is first read from memory, so none is shared between two.
    """
    if how.in_bulk:
        _drain_in_bulk(out, table, shared, start)
    else:
        _drain_in_pieces(out, table, shared, start, how.drains)
    lanes: constexpr = 64 // how.end_bytes
    runs, byte, low_bits = (
        _flat(how.drains) // lanes,
        _flat(how.drains) % lanes * how.end_bytes,
        start.to(gl.int32),
    )
    for first in range(0, gl.where((low_bits | out.grain) & 31 == 0, 0, out.runs), runs.shape[0] // lanes):
        far, near = bytes_moving.read(table + 8 * gl.minimum(first + runs, out.runs - 1), 8)
        place = (low_bits + far + byte // 32 * out.run_bytes & -32 | byte % 32) - low_bits
        wanted = (first + runs < out.runs) & ((place - far).to(gl.uint32) < out.run_bytes.to(gl.uint32))
        words = bytes_moving.read(shared + near + (place - far), how.end_bytes)
        bytes_moving.write_global(start + place, words, wanted, how.end_bytes)
