"""The ways in which operands travel through the Hopper kernel, and cases that take each."""

from dataclasses import dataclass

from support.cases import Case
from support.kernels import launches_of, points_of
from support.layouts import Layout


@dataclass(frozen=True)
class Route:
    """All as the kernel sees it: with `transposed`, its a is the caller's b."""

    #: "boxes" or "lines"
    a: str
    #: "boxes", "lines" or "registers"
    out: str
    #: For a, b and out: N if it is stored by rows, T if by columns.
    majors: str
    #: Odd. It decides how wide a tile is offered.
    n: int
    transposed: bool = False
    batch: tuple = ()
    epilogue: bool = False
    dtype: str = "float16"
    out_dtype: str | None = None

    def __str__(self):
        flags = [name for name in ("transposed", "batch", "epilogue") if getattr(self, name)]
        return "-".join(
            filter(None, (self.a, self.out, self.majors, str(self.n), *flags, self.dtype, self.out_dtype))
        )

    @property
    def takes_any_alignment(self):
        return (self.a, self.out) != ("boxes", "boxes")

    def case(self, m=397, k=653, offset=1, pad=1):
        """For odd `m` and `k`. As `offset` and `pad` cover 0-7, so do those of each operand not in boxes."""
        n, (a_major, b_major, out_major) = self.n, self.majors
        if self.out == "boxes":
            # Its lines must be whole 16-byte pieces.
            m, n = (m, n + -n % 8) if out_major == "N" else (m + -m % 8, n)

        def layout(way, major, rows, columns, offset=0, pad=0):
            stored = {"transposed": (major == "T") != self.transposed, "gaps": bool(self.batch)}
            if way == "boxes":
                return Layout(**stored, pad=8 + -(columns if major == "N" else rows) % 8)
            # Wide tiles of 16-bit results leave from registers only if they have no contiguous lines.
            stepped = way == "registers" and n > 32 and not self.out_dtype
            return Layout(**stored, offset=offset, pad=1 + pad, step=1 + stepped)

        a, b = layout(self.a, a_major, m, k, offset, pad), layout("boxes", b_major, k, n)
        out = layout(self.out, out_major, m, n, 3 * offset % 8, (5 * pad + 2) % 8)
        if self.transposed:
            a, b, m, n = b, a, n, m
        # b is broadcast along the outer of two batch modes.
        shapes = (*self.batch, m, k), (*self.batch[-1:], k, n)
        fused = {
            "c": (m, n),
            "bias": (n,),
            "residual": (m, n),
            "alpha": 0.5,
            "beta": -2,
            "activation": "relu",
        }
        return Case(
            *shapes,
            self.dtype,
            out_dtype=self.out_dtype,
            layouts={"a": a, "b": b, "out": out},
            **(fused if self.epilogue else {}),
        )

    def points(self, case, device):
        """Those that take this route with the largest tile that can, one for each schedule."""
        found = [point for point in points_of(case, device) if self._is_taken_by(point, device)]
        assert found, f"nothing takes the route {self}"
        largest = max((point.tiling.tile for point in found), key=lambda tile: (tile.n, tile.m))
        return [point for point in found if point.tiling.tile == largest]

    def _is_taken_by(self, point, device):
        if point.kernel != "hopper" or point.packings or point.transposed != self.transposed:
            return False
        (launch,) = launches_of(point, device)
        given = launch.arguments
        a = "boxes" if given["a_boxes"] else "lines"
        out = "boxes" if given["out_boxes"] else "lines" if given["out_lines"] else "registers"
        majors = "".join("N" if by_rows else "T" for by_rows in given["how"][:3])
        return (a, out, majors) == (self.a, self.out, self.majors)


ROUTES = [
    Route("boxes", "boxes", "NTN", 269, dtype="bfloat16"),
    Route("boxes", "boxes", "TNT", 125, batch=(2, 3), out_dtype="float32"),
    Route("boxes", "boxes", "NTT", 61, transposed=True, epilogue=True),
    Route("boxes", "lines", "NTN", 269),
    Route("boxes", "lines", "TNT", 269, dtype="bfloat16"),
    Route("boxes", "lines", "NNN", 125, batch=(3,), epilogue=True),
    Route("boxes", "lines", "NTT", 61, transposed=True),
    Route("boxes", "registers", "NNN", 125, out_dtype="float32"),
    Route("boxes", "registers", "NTT", 13, transposed=True, epilogue=True, dtype="bfloat16"),
    Route("lines", "boxes", "TNN", 269),
    Route("lines", "boxes", "TTT", 125, transposed=True, epilogue=True),
    Route("lines", "lines", "NTN", 269, dtype="bfloat16"),
    Route("lines", "lines", "NNT", 269, transposed=True),
    Route("lines", "lines", "TNN", 269),
    Route("lines", "lines", "TTT", 125, transposed=True, batch=(3,)),
    Route("lines", "lines", "NNN", 61, batch=(2, 3), epilogue=True),
    Route("lines", "registers", "NTN", 125),
    Route("lines", "registers", "NTT", 13, transposed=True),
    Route("lines", "registers", "TNN", 29, epilogue=True),
]
