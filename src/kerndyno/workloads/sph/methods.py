"""The two ways to find neighbours, in each language: their sources, parameters, scratch and steps."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import kerndyno as kd

from .fluid import Array, Fluid

_FOLDER = Path(__file__).parent
_SUFFIXES = {"c": "c", "cuda": "cu", "wgsl": "wgsl"}
# C's change no result, and without them its loops over lanes stay scalar. CUDA's gives float32 the roots and divisions
# that WGSL has, good to two units in the last place.
_OPTIONS = {"c": ["-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"], "cuda": ["--use_fast_math"], "wgsl": []}
_SCAN_BLOCK, _TEAMS_BLOCK, _PARTS, _WARP = 256, 128, 16, 32
_TILE = 4 * _SCAN_BLOCK
_MOST_FOR_ALL_PAIRS = 8192


@dataclass(frozen=True)
class Request:
    """What a method is asked for: the density of `count` particles, or with `moves`, a whole step."""

    fluid: Array
    count: int
    config: Mapping[str, Any]
    moves: bool


@dataclass(frozen=True)
class Passes:
    scratch: dict[str, kd.Scratch]
    steps: list[kd.Step]


@dataclass(frozen=True)
class Method:
    stem: str
    language: str
    planner: Callable[[str, Request], Passes]
    params: dict[str, list[Any]]
    default: dict[str, Any]
    where: str | None = None

    def constants(self, config: Mapping[str, Any]) -> dict[str, int]:
        return {"SLICES": _slices(config), "SCAN_BLOCK": _SCAN_BLOCK, "TEAMS_BLOCK": _TEAMS_BLOCK, "PARTS": _PARTS}

    def plan(self, job: Request) -> Passes:
        return self.planner(self.language, job)

    def kernel(self, moves: bool) -> kd.Kernel:
        def plan(fluid: Array, n: int, config: Mapping[str, Any]) -> Passes:
            return self.plan(Request(fluid, n, config, moves))

        source = self._source()
        return kd.Kernel(
            source if isinstance(source, Path) else None,
            source=None if isinstance(source, Path) else source,
            language=self.language,
            name=self.file.name,
            params=self.params,
            default=self.default,
            where=self.where,
            constants=lambda **config: self.constants(config),
            scratch=lambda fluid, n, **config: plan(fluid, n, config).scratch,
            launch=lambda fluid, n, **config: plan(fluid, n, config).steps,
            options=_OPTIONS[self.language],
        )

    def compile(
        self, device: kd.Device, entries: Iterable[str], config: Mapping[str, Any], dtype: np.dtype[Any]
    ) -> dict[str, kd.Program]:
        source, constants = self._source(), {"elem_t": dtype, **self.constants(config), **config}
        options = _OPTIONS[self.language]
        return {
            entry: device.compile(source, entry, constants=constants, language=self.language, options=options)
            for entry in dict.fromkeys(entries)
        }

    @property
    def file(self) -> Path:
        return _FOLDER / f"{self.stem}.{_SUFFIXES[self.language]}"

    def _source(self) -> Path | str:
        if self.language != "wgsl":
            return self.file
        # The shared part goes last, so that errors in the kernel's own file keep their line numbers.
        return "\n".join(path.read_text(encoding="utf-8") for path in (self.file, _FOLDER / "physics.wgsl"))


def _cover(language: str, threads: int, block: int) -> kd.Launch:
    launch = kd.Launch.cover(threads, block)
    return launch.folded() if language == "wgsl" else launch


def _physics(job: Request, launch: kd.Launch | None, search: list[str], scalars: list[Any], reread: bool) -> Passes:
    """The passes over the neighbours. `search` names the arrays that lead to them."""
    if not job.moves:
        return Passes({}, [kd.Step("find_density", launch, ["fluid", *search, "density", *scalars])])
    state = ["places", "motions"]
    steps = [
        kd.Step("find_pressure", launch, ["fluid", *search, "density", "velocity", *state, *scalars]),
        kd.Step("advance", launch, ["fluid", *(search if reread else []), *state, "position", "velocity", *scalars]),
    ]
    return Passes({name: kd.Scratch((job.count, 4), job.fluid.dtype) for name in state}, steps)


def _all_pairs(language: str, job: Request) -> Passes:
    launch = None if language == "c" else _cover(language, job.count * job.config["TEAM"], _TEAMS_BLOCK)
    return _physics(job, launch, ["position"], [np.int32(job.count)], reread=False)


def _slices(config: Mapping[str, Any]) -> int:
    """How many times shorter a cell is than it is wide: an eighth of the radius long."""
    return 8 // int(config.get("ROWS", 1))


def _grid(job: Request) -> tuple[list[int], float]:
    """The cells along each axis, and their width. They grow where a large, empty box would need too many."""
    fluid, most = Fluid.unpacked(job.fluid), min(2**16 + 16 * job.count, 2**29)
    width = fluid.radius / job.config.get("ROWS", 1)
    while True:
        cuts = zip(fluid.box, (_slices(job.config), 1, 1), strict=True)
        shape = [math.ceil(length * slices / width) for length, slices in cuts]
        # Along an axis, float32 must tell the cells apart.
        if math.prod(shape) <= most and max(shape) <= 2**20:
            return shape, width
        width *= 1.125


def _cuda_step(job: Request, launch: kd.Launch, scalars: list[Any]) -> Passes:
    """It notes each particle's neighbours once, and puts the outcomes in the place of the points."""
    state = ["places", "motions", "lists"]
    steps = [
        kd.Step("find_pressure", launch, ["fluid", "starts", "points", "velocity", *state, *scalars]),
        kd.Step("find_pushes", launch, ["fluid", "starts", *state, "points", *scalars]),
        kd.Step("advance", launch, ["fluid", "ranks", "points", "position", "velocity", "density", scalars[0]]),
    ]
    runs = (2 * job.config["ROWS"] + 1) ** 2 + 2
    lists = kd.Scratch((math.ceil(job.count / _WARP), runs, _WARP), "int64")
    vectors = kd.Scratch((job.count, 4), job.fluid.dtype)
    return Passes({"places": vectors, "motions": vectors, "lists": lists}, steps)


def _cell_list(language: str, job: Request) -> Passes:
    (nx, ny, nz), width = _grid(job)
    scalars = [*map(np.int32, (job.count, nx, ny, nz)), job.fluid.dtype.type(1 / width)]
    tiles = nx * ny * nz // _TILE + 1
    # A point is three coordinates and an index. CUDA reads a few past the last.
    points = kd.Scratch((job.count + (job.config["UNROLL"] if language == "cuda" else 0), 4), job.fluid.dtype)
    scratch = {"starts": kd.Scratch(tiles * _TILE, "int32"), "points": points}
    if language == "c":
        launch = None
        scratch |= {"tallies": kd.Scratch((_PARTS, ny * nz), "int32"), "by_row": points}
        steps = [kd.Step("sort_points", None, ["position", "tallies", "by_row", "starts", "points", *scalars])]
    else:
        launch = _cover(language, job.count, job.config["BLOCK"])
        over_tiles = _cover(language, tiles * _SCAN_BLOCK, _SCAN_BLOCK)
        scratch |= {"ranks": kd.Scratch(job.count, "int32"), "tiles": kd.Scratch(tiles, "int32")}
        cleared = ["points"] if language == "cuda" else []
        steps = [
            kd.Step("clear_cells", over_tiles, ["starts"]),
            kd.Step("count_cells", launch, ["position", "starts", "ranks", *cleared, *scalars]),
            kd.Step("sum_tiles", over_tiles, ["starts", "tiles"]),
            kd.Step("scan_tiles", over_tiles, ["starts", "tiles"]),
            kd.Step("sort_points", launch, ["position", "starts", "ranks", "points", *scalars]),
        ]
    if launch and language == "cuda" and job.moves:
        physics = _cuda_step(job, launch, scalars)
    else:
        physics = _physics(job, launch, ["starts", "points"], scalars, reread=True)
    return Passes(scratch | physics.scratch, steps + physics.steps)


def _methods(language: str) -> dict[str, Method]:
    small = f"n <= {_MOST_FOR_ALL_PAIRS}"
    if language == "c":
        lanes = {"LANES": [4, 8, 16]}
        return {
            "cell_list": Method("cell_list", language, _cell_list, lanes, {"LANES": 8}),
            "all_pairs": Method("all_pairs", language, _all_pairs, lanes, {"LANES": 8}, small),
        }
    cells, block = {"BLOCK": [128, 256], "ROWS": [1, 2], "UNROLL": [1, 2, 4]}, 128
    if language == "cuda":
        cells, block = cells | {"BLOCK": [128, 256, 512], "UNROLL": [2, 3, 4]}, 256
    return {
        "cell_list": Method("cell_list", language, _cell_list, cells, {"BLOCK": block, "ROWS": 2, "UNROLL": 2}),
        "all_pairs": Method("all_pairs", language, _all_pairs, {"TEAM": [1, 8, 32]}, {"TEAM": 32}, small),
    }


# By language, then by name.
METHODS = {language: _methods(language) for language in _SUFFIXES}
