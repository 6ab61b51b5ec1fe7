"""The ring protocol: chunks pass through slots, and sequence numbers say when."""

import numpy as np

import kerndyno as kd
from kerndyno.workloads.allreduce.messages import CPU_NOTE, CUDA_NOTE, LANE_RULE, type_flags

_BLOCK = 256
_SLOTS = 2  # for each rank in each lane
_SEQUENCE_STRIDE = 32  # a 128-byte line for each, so that polling one does not disturb another
# A lane is cut into pairs of chunks, so a larger slot would leave one rank with nothing to sum.
_DERIVED = LANE_RULE | {"SLOT_BYTES": "min(MAX_SLOT_BYTES, LANE_BYTES // 2)", "BLOCKS_PER_LANE": "1"}
_WHOLE_VECTORS = "MAX_SLOT_BYTES > 0 and MAX_SLOT_BYTES % 16 == 0"


def _constants(dtype: str) -> dict[str, int]:
    return {**type_flags(dtype), "SLOTS": _SLOTS, "SEQUENCE_STRIDE": _SEQUENCE_STRIDE}


def _scratch(LANES: int, SLOT_BYTES: int) -> dict[str, kd.Scratch]:
    return {
        "slots": kd.Scratch((LANES, 2, _SLOTS, SLOT_BYTES), "uint8"),
        "sequences": kd.Scratch((LANES, 2, _SEQUENCE_STRIDE), "uint32", zero=True),
    }


def _threads(LANE_BYTES: int, SLOT_BYTES: int) -> list[kd.Step]:
    sizes = np.int64(LANE_BYTES), np.int64(SLOT_BYTES)
    return [kd.Step("ring", args=["x0", "x1", "y0", "y1", "slots", "sequences", "count", *sizes])]


def _launches(LANES: int, LANE_BYTES: int, SLOT_BYTES: int) -> list[kd.Step]:
    """Being cooperative, they are `invalid` unless the blocks of both can be resident together."""
    sizes = np.int64(LANE_BYTES), np.int32(SLOT_BYTES)
    return [
        kd.Step(
            "ring",
            kd.Launch(LANES, _BLOCK, stream=rank, cooperative=True),
            [f"x{rank}", f"y{rank}", "slots", "sequences", "count", *sizes, np.int32(rank)],
        )
        for rank in (0, 1)
    ]


on_cpu = kd.Kernel(
    "ring.c",
    params={"LANES": [1, 4, 16], "MAX_SLOT_BYTES": [2**14, 2**16, 2**18], "STREAM": [False, True]},
    default={"LANES": 1, "MAX_SLOT_BYTES": 2**16, "STREAM": True},
    where=_WHOLE_VECTORS,
    derived=_DERIVED,
    constants=_constants,
    scratch=_scratch,
    launch=_threads,
    note=CPU_NOTE,
)

on_cuda = kd.Kernel(
    "ring.cu",
    params={"LANES": [1, 8, 32, 128, 256, 264, 320], "MAX_SLOT_BYTES": [2**12, 2**13, 2**14]},
    default={"LANES": 256, "MAX_SLOT_BYTES": 2**14},
    where=_WHOLE_VECTORS,
    derived=_DERIVED,
    constants=lambda dtype: _constants(dtype) | {"BLOCK": _BLOCK},
    scratch=_scratch,
    launch=_launches,
    note=CUDA_NOTE,
)
