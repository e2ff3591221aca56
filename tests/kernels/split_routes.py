"""The ways in which operands travel through the Hopper kernel for float32, and cases that take each."""

from dataclasses import dataclass

from support.cases import Case
from support.kernels import points_of
from support.layouts import Layout


@dataclass(frozen=True)
class SplitRoute:
    #: As the kernel has it.
    tile: str
    #: For the caller's a and b: N if it is stored by rows, T if by columns. In lower case, its lines are misaligned.
    majors: str
    planes: str = ""
    packed: str = "none"
    dtype: str = "float32"
    transposed: bool = False
    batch: tuple = ()

    def __str__(self):
        flags = [name for name in ("transposed", "batch") if getattr(self, name)]
        return "-".join(filter(None, (self.tile, self.majors, self.planes, self.packed, self.dtype, *flags)))

    def case(self, long=397, k=653):
        short = int(self.tile.split("x")[1])
        short = short - 3 if short < 64 else short + 45
        m, n = (short, long) if self.transposed else (long, short)

        def layout(major, rows, columns):
            length = columns if major in "Nn" else rows
            pad = 4 + -length % 4 + major.islower()
            return Layout(transposed=major in "Tt", pad=pad, offset=major.islower(), gaps=bool(self.batch))

        layouts = {"a": layout(self.majors[0], m, k), "b": layout(self.majors[1], k, n)}
        shapes = (*self.batch, m, k), (*self.batch[-1:], k, n)
        options = {"precision": "high" if "2" in self.planes else "full"}
        return Case(*shapes, self.dtype, bias=(n,), layouts=layouts, options=options)

    def points(self, case, device):
        wanted = {"tile": self.tile, "packed": self.packed, "transposed": self.transposed}
        found = []
        for point in points_of(case, device, **case.options):
            knobs = dict(point.algorithm().knobs)
            if point.kernel == "hopper_split" and wanted.items() <= knobs.items():
                found += [point] * (knobs.get("planes", "") == self.planes)
        assert found, self
        return found


SPLIT_ROUTES = [
    SplitRoute("64x16x64", "NT", transposed=True),
    SplitRoute("64x16x64", "tn", transposed=True),
    SplitRoute("64x32x64", "nt", batch=(2, 3)),
    SplitRoute("128x16x64", "TN"),
    SplitRoute("128x32x64", "NN", transposed=True),
    SplitRoute("64x64x32", "NN", batch=(3,)),
    SplitRoute("128x64x32", "Tt", packed="b"),
    SplitRoute("128x128x32", "NT"),
    SplitRoute("128x128x32", "nn", packed="ab"),
    SplitRoute("128x128x32", "Tn", planes="3", batch=(2, 3)),
    SplitRoute("128x64x32", "nT", planes="3", transposed=True),
    SplitRoute("128x128x64", "NN", planes="2"),
    SplitRoute("128x64x64", "tt", planes="2", packed="a", batch=(2, 3)),
    SplitRoute("128x128x64", "tn", planes="2+2", batch=(2, 3)),
    SplitRoute("128x128x64", "NT", planes="2+2", transposed=True),
    SplitRoute("64x8x32", "NT", dtype="complex64", transposed=True),
    SplitRoute("128x16x32", "tn", dtype="complex64"),
    SplitRoute("128x64x16", "NN", dtype="complex64"),
    SplitRoute("128x64x16", "tt", dtype="complex64", packed="ab", batch=(3,)),
    SplitRoute("128x64x16", "Nt", dtype="complex64", planes="3", transposed=True),
    SplitRoute("128x64x32", "Tn", dtype="complex64", planes="2"),
]
