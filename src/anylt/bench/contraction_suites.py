"""The built-in suites of contractions, permutations and reductions."""

import string
from collections.abc import Iterator, Sequence

from anylt.bench.contraction import EinsumCase, parse_extents

#: A name, an equation, its extents on a GPU, and those that differ on a CPU.
Row = tuple[str, str, str, str]

CONTRACTIONS: list[Row] = [
    ("tensor x matrix", "cda,bd->abc", "a=320 b=32 c=416 d=352", "a=64 c=96 d=88"),
    ("tensor x matrix", "bead,ec->dcab", "a=80 b=104 c=16 d=88 e=96", "a=20 b=26 d=32 e=40"),
    ("tensor x matrix", "adbe,ce->dbca", "a=112 b=72 c=28 d=80 e=88", "a=40 b=18 d=20 e=44"),
    ("tensor x matrix", "cafbe,fd->edbca", "a=40 b=44 c=32 d=20 e=56 f=40", "a=16 b=11 c=8 e=24 f=20"),
    ("four-index", "ce,deba->dcba", "a=88 b=80 c=104 d=76 e=92", "a=32 b=24 c=40 d=19 e=36"),
    ("four-index", "ecba,ed->dcba", "a=72 b=92 c=80 d=100 e=112", "a=24 b=23 c=20 d=50 e=56"),
    ("four-index", "dcbe,ea->dcab", "a=104 b=88 c=72 d=80 e=104", "a=52 b=22 c=18 d=20 e=52"),
    ("GEMM-like", "adc,bcd->ba", "a=416 b=352 c=320 d=360", "a=104 b=88 c=80 d=90"),
    ("GEMM-like", "bda,dc->cba", "a=352 b=400 c=360 d=408", "a=88 b=100 c=90 d=102"),
    ("GEMM-like", "eafc,bfde->dcba", "a=88 b=80 c=76 d=92 e=80 f=88", "a=22 b=20 c=19 d=23 e=20 f=22"),
    ("GEMM-like", "aebf,fdec->dcba", "a=80 b=72 c=96 d=76 e=92 f=80", "a=20 b=18 c=24 d=19 e=23 f=20"),
    ("GEMM-like", "dfeb,ceaf->dcba", "a=72 b=88 c=84 d=80 e=76 f=104", "a=18 b=22 c=21 d=20 e=19 f=26"),
    ("outer-like", "bgfd,caeg->fedcba", "a=32 b=16 c=18 d=24 e=20 f=22 g=16", "b=8 c=6 d=8 e=5 f=6"),
    ("outer-like", "gace,dfgb->fedcba", "a=16 b=24 c=20 d=18 e=28 f=20 g=28", "b=8 c=10 d=6 e=7 f=5"),
    ("outer-like", "fcbg,egda->fedcba", "a=20 b=20 c=24 d=16 e=22 f=26 g=20", "b=10 c=6 d=8 e=6 f=6"),
    ("attention scores", "bqhd,bkhd->bhqk", "b=8 d=64 h=12 k=1024 q=1024", "b=2 h=4 k=256 q=256"),
    ("attention values", "bhqk,bkhd->bqhd", "b=8 d=128 h=16 k=768 q=768", "b=2 h=4 k=192 q=192"),
    ("attention heads", "bsm,hmd->bhsd", "b=16 d=64 h=16 m=1024 s=512", "b=2 h=4 m=256 s=128"),
]


def _qubits(count: int) -> Row:
    """A state's axes in a new order. Some stay neighbours, since PyTorch copies with at most 25 axes."""
    labels = string.ascii_lowercase[:count]
    runs = [labels[start : start + 2] for start in range(0, 8, 2)] + [*labels[8:]]
    # 7 shares no factor with the number of runs.
    order = "".join(runs[(7 * place + 3) % len(runs)] for place in range(len(runs)))
    return "tensor network", f"{labels}->{order}", " ".join(f"{label}=2" for label in labels), ""


#: On a GPU each has 25 to 50 million elements.
_PERMUTATIONS: list[Row] = [
    ("matrix", "ab->ba", "a=6144 b=7168", "a=1024 b=896"),
    ("odd matrix", "ab->ba", "a=5003 b=7001", "a=1001 b=875"),
    ("batch of matrices", "abc->acb", "a=96 b=640 c=576", "a=3"),
    ("reversal", "abc->cba", "a=384 b=320 c=352", "a=96 b=32"),
    ("odd reversal", "abc->cba", "a=331 b=305 c=367", "a=83 b=31"),
    ("fastest kept", "abc->bac", "a=512 b=448 c=160", "a=96 b=64"),
    ("heads, fastest kept", "bshd->bhsd", "b=16 d=64 h=32 s=1024", "b=2 s=256"),
    ("odd, fastest kept", "abcd->cbad", "a=75 b=81 c=69 d=93", "a=25 b=9 c=39"),
    ("short fastest kept", "abcd->cabd", "a=208 b=192 c=224 d=4", "a=52 b=24"),
    ("channels last", "nchw->nhwc", "c=192 h=56 n=64 w=56", "n=2"),
    ("three channels first", "nhwc->nchw", "c=3 h=224 n=256 w=224", "n=6"),
    ("rank 4", "abcd->dbac", "a=80 b=72 c=96 d=64", "a=20 b=9"),
    ("rank 5", "abcde->ecadb", "a=32 b=40 c=28 d=24 e=48", "a=8 c=7 d=8"),
    ("rank 6", "abcdef->fedcba", "a=24 b=16 c=15 d=18 e=16 f=24", "b=8 c=5 d=6 e=8"),
    ("odd rank 6", "abcdef->dafbec", "a=17 b=19 c=21 d=15 e=17 f=23", "a=7 b=9 d=5 e=7"),
]

REDUCTIONS: list[Row] = [
    ("rows", "ab->a", "a=8192 b=5120", "a=256"),
    ("columns", "ab->b", "a=10240 b=4096", "a=256"),
    ("short rows", "ab->a", "a=3000000 b=12", "a=80000"),
    ("middle axis", "abc->ca", "a=352 b=320 c=384", "a=88 b=40"),
    ("channels", "nchw->c", "c=256 h=28 n=192 w=28", "n=6"),
    ("odd, alternate axes", "abcd->db", "a=77 b=83 c=71 d=91", "a=11 c=13"),
    ("everything", "abc->", "a=320 b=384 c=352", "a=8"),
]


def permutations(on_gpu: bool) -> list[Row]:
    return [*_PERMUTATIONS, _qubits(26 if on_gpu else 20)]


def cases_of(rows: Sequence[Row], on_gpu: bool, dtype: str) -> Iterator[EinsumCase]:
    for name, equation, large, shrunk in rows:
        extents = parse_extents(large) | parse_extents("" if on_gpu else shrunk)
        yield EinsumCase.of(equation, extents, dtype=dtype, name=name)
