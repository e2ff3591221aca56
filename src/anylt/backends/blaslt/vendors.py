"""The numbers in which the Lt libraries differ; their calls are the same."""

from collections.abc import Mapping
from typing import NamedTuple


class Vendor(NamedTuple):
    #: The backend's name.
    name: str
    #: What its functions start with.
    prefix: str
    data_types: Mapping[str, int]
    #: By the dtype of the sums, and "tf32" if the library has that mode.
    compute_types: Mapping[str, int]
    #: "N", "T" and "C".
    operations: Mapping[str, int]
    #: By the fused terms: ("bias", "relu") and so on.
    epilogues: Mapping[tuple[str, ...], int]
    matmul_attributes: Mapping[str, int]
    layout_attributes: Mapping[str, int]
    #: A preference that a library lacks is left out.
    preferences: Mapping[str, int]
    #: Settings that keep the contract: (preference, value, bytes).
    safe_preferences: tuple[tuple[int, int, int], ...]
    #: The same for precision="tf32".
    tf32_preferences: tuple[tuple[int, int, int], ...]
    #: What names an algorithm: attribute and bytes, by knob. Empty where the library gives each a name.
    algorithm_attributes: Mapping[str, tuple[int, int]]
    algorithm_bytes: int
    heuristic_result_bytes: int
    workspace_bytes: int
    #: What PyTorch offers for a product with a bias. The heuristic's first choice changes with the offer, as often for
    #: the worse as for the better, so ours starts from the same one.
    bias_workspace_bytes: int
    #: It can end the process on a GPU that it does not support, so only a "yes" lets it load.
    fragile: bool
    #: The GPU memory that a handle takes, if kernels keep their flags there; else 0, and streams share one.
    handle_bytes: int


_ANY_ARITHMETIC, _INPUT_TF32, _GAUSSIAN = 2**64 - 1, 0x04 << 16, 1 << 32
_PARTIAL_SUMS_IN_COMPUTE_TYPE = (3, 2, 4)

CUBLASLT = Vendor(
    name="cublaslt",
    prefix="cublasLt",
    data_types={
        "float32": 0,
        "float64": 1,
        "float16": 2,
        "int8": 3,
        "complex64": 4,
        "complex128": 5,
        "int32": 10,
        "bfloat16": 14,
    },
    compute_types={"float32": 68, "complex64": 68, "float64": 70, "complex128": 70, "int32": 72, "tf32": 77},
    operations={"N": 0, "T": 1, "C": 2},
    # Its GELU takes an approximate tanh, whose error shows in 16-bit results.
    epilogues={(): 1, ("relu",): 2, ("bias",): 4, ("bias", "relu"): 6},
    matmul_attributes={"transa": 3, "transb": 4, "epilogue": 7, "bias_pointer": 8, "bias_data_type": 26},
    layout_attributes={"batch_count": 5, "strided_batch_offset": 6},
    preferences={
        "max_workspace_bytes": 1,
        "min_alignment_a_bytes": 5,
        "min_alignment_b_bytes": 6,
        "min_alignment_c_bytes": 7,
        "min_alignment_d_bytes": 8,
    },
    # No TF32, whatever the environment says, and no three-product complex arithmetic.
    safe_preferences=(_PARTIAL_SUMS_IN_COMPUTE_TYPE, (12, _ANY_ARITHMETIC & ~(_INPUT_TF32 | _GAUSSIAN), 8)),
    tf32_preferences=(_PARTIAL_SUMS_IN_COMPUTE_TYPE, (12, _ANY_ARITHMETIC & ~_GAUSSIAN, 8)),
    algorithm_attributes={
        "id": (0, 4),
        "tile": (1, 4),
        "split_k": (2, 4),
        "reduction": (3, 4),
        "swizzle": (4, 4),
        "option": (5, 4),
        "stages": (6, 4),
        "inner_shape": (7, 2),
        "cluster": (8, 2),
    },
    algorithm_bytes=64,
    heuristic_result_bytes=96,
    workspace_bytes=32 << 20,
    bias_workspace_bytes=1 << 20,
    fragile=False,
    handle_bytes=0,
)

HIPBLASLT = Vendor(
    name="hipblaslt",
    prefix="hipblasLt",
    data_types={"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14},
    compute_types={"float32": 2, "float64": 7, "int32": 9},
    operations={"N": 111, "T": 112, "C": 113},
    # Its ReLU is the hardware's maximum, which turns NaN into zero.
    epilogues={(): 1, ("bias",): 4, ("gelu_tanh",): 32, ("bias", "gelu_tanh"): 36},
    matmul_attributes={"transa": 0, "transb": 1, "epilogue": 2, "bias_pointer": 3, "bias_data_type": 4},
    layout_attributes={"batch_count": 0, "strided_batch_offset": 1},
    preferences={"max_workspace_bytes": 1},
    safe_preferences=(),
    tf32_preferences=(),
    algorithm_attributes={},
    algorithm_bytes=24,
    heuristic_result_bytes=56,
    workspace_bytes=64 << 20,
    bias_workspace_bytes=64 << 20,
    fragile=True,
    handle_bytes=32 << 20,
)

VENDORS = (CUBLASLT, HIPBLASLT)
