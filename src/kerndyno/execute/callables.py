"""`kd.measure` and `kd.do_bench`: time any callable, in this process."""

import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerndyno import backends
from kerndyno.backends import locks
from kerndyno.backends.protocol import Invoke, Run, Sampler
from kerndyno.execute import runner
from kerndyno.measuring.host_limit import host_limit_warnings
from kerndyno.measuring.timing import Measurement, Timing, for_device
from kerndyno.spec.errors import Error
from kerndyno.spec.lazy import unfinished

_MODES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
# Triton's own default, so that moving over is never slower.
_DO_BENCH_MAX_S = 0.1
_MOST_CAPTURED = 256


def measure(fn: Callable[[], object], device: str = "cuda", *, timing: Timing | None = None) -> Measurement:
    """Time all the work that a call starts, in this process. Nothing is checked, or restored between runs.

    Args:
        fn: A callable with no arguments.
        device: "cuda" for its work on the GPU, without the host's gaps; or "cpu" for the call itself.
        timing: A `Timing`, to set the cache mode or when sampling stops.
    """
    if not isinstance(timing, Timing | None):
        raise Error(f"timing={timing!r} must be a kd.Timing.")
    return _measure(Invoke(fn), device, timing or Timing(), None)


def do_bench(
    fn: Callable[[], object],
    warmup: float | None = None,
    rep: float | None = None,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    *,
    device: str = "cuda",
) -> Any:
    """Time a call in milliseconds, as `triton.testing.do_bench` does. Any warnings come as one `RuntimeWarning`.

    Args:
        fn, device: As for `measure`. On a GPU, the cache is cold.
        warmup, rep: Milliseconds of warming up and of sampling. By default they adapt, up to 0.1 s.
        grad_to_none: Tensors whose gradients are cleared before each call.
        quantiles: Gives these quantiles, such as `[0.5, 0.2, 0.8]`, in place of `return_mode`.
        return_mode: "mean", "median", "min", "max", or "all" for a list of the samples.
    """
    _require_options(quantiles, return_mode, warmup=warmup, rep=rep)

    def in_runs(sampler: Sampler, timing: Timing) -> Timing:
        if warmup is None and rep is None:
            return timing
        sampler.take(1)
        start = time.perf_counter()
        sampler.take(3)
        run_ms = (time.perf_counter() - start) * 1e3 / 3
        before, runs = (None if ms is None else max(1, int(ms / run_ms)) for ms in (warmup, rep))
        return replace(timing, warmup=before, runs=runs, max_s=_DO_BENCH_MAX_S + (warmup or 0) / 1e3)

    measured = _measure(Invoke(fn, _clearing(grad_to_none)), device, Timing(max_s=_DO_BENCH_MAX_S), in_runs)
    return _summed_up(measured, 1, quantiles, return_mode)


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float | None = None,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Time a call in milliseconds as one of many in a CUDA graph, as `triton.testing.do_bench_cudagraph` does.

    The cache is warm, and the time includes the graph's gap between two calls. It needs PyTorch.

    Args:
        fn: A callable with no arguments, which a graph can capture.
        rep: How many milliseconds of calls the graph holds. By default it is 1, and there are at most 256 calls.
        grad_to_none, quantiles, return_mode: As for `do_bench`.
    """
    _require_options(quantiles, return_mode, rep=rep)
    if not (torch := sys.modules.get("torch")):
        raise Error("do_bench_cudagraph captures with PyTorch. Import it, or use do_bench.")
    invoke = Invoke(fn, _clearing(grad_to_none))
    with torch.cuda.stream(stream := torch.cuda.Stream()):  # autograd's first run must be on the capture's stream
        one_s = _measure(invoke, "cuda", Timing(cache="warm", runs=3), None).median_s
        calls = max(1, min(int((1 if rep is None else rep) / 1e3 / one_s), _MOST_CAPTURED))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            for _ in range(calls):
                invoke.prepare()
                fn()
        measured = _measure(Invoke(graph.replay), "cuda", Timing(cache="warm", max_s=_DO_BENCH_MAX_S), None)
    return _summed_up(measured, calls, quantiles, return_mode)


def _require_options(quantiles: Sequence[float] | None, return_mode: str, **lengths_ms: float | None) -> None:
    if return_mode not in _MODES:
        raise Error(f"return_mode={return_mode!r} is not known. Use one of: {', '.join(_MODES)}.")
    if quantiles is not None and not all(isinstance(q, int | float | np.number) and 0 <= q <= 1 for q in quantiles):
        raise Error(f"quantiles={quantiles!r} must each be from 0 to 1, as in [0.5, 0.2, 0.8].")
    for name, value in lengths_ms.items():
        if value is not None and not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
            raise Error(f"{name}={value!r} must be a number of milliseconds, or None to adapt.")


def _clearing(grad_to_none: Iterable[Any] | None) -> Callable[[], None]:
    tensors = [] if grad_to_none is None else list(grad_to_none)

    def clear() -> None:
        for tensor in tensors:
            tensor.grad = None

    return clear


def _summed_up(measured: Measurement, calls: int, quantiles: Sequence[float] | None, return_mode: str) -> Any:
    if measured.warnings:
        warnings.warn("\n".join(measured.warnings), RuntimeWarning, stacklevel=3)
    times_ms = [1e3 * sample / calls for sample in measured.samples_s]
    if quantiles is None:
        return _MODES[return_mode](times_ms)
    found = np.quantile(times_ms, list(quantiles)).tolist()
    return found[0] if len(found) == 1 else found


def _measure(
    invoke: Invoke, name: str, timing: Timing, adapt: Callable[[Sampler, Timing], Timing] | None
) -> Measurement:
    if not callable(invoke.call):
        raise Error(f"Pass the callable itself, as in lambda: f(x), not its result (a {type(invoke.call).__name__}).")
    device = runner.device(device_in_use(str(getattr(name, "id", name))))
    backend = device._open()
    timing = for_device(timing, backend.info)
    with locks.turn_for_users_code(backend.info):
        invoke.prepare()
        if complaint := unfinished(invoke.call()):  # the first call may also compile
            raise Error(f"The callable cannot be timed. {complaint}")
        backend.finish()
        measured = device._timer.time(Run((), (invoke,), timing.cache == "cold"), timing, adapt=adapt)
    limited = host_limit_warnings(measured.host_s, measured.median_s, measured.busy_s)
    return replace(measured, warnings=[*measured.warnings, *limited])


def device_in_use(name: str) -> str:
    """Of several GPUs, `cuda` means the one that the caller's framework has chosen."""
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise Error(f'A callable is timed on "cuda" or "cpu", not {name!r}.')
    if name != "cuda":
        return name
    if not backends.survey(["cuda"])[0]:
        raise Error(f'There is no CUDA device. {backends.MISSING["cuda"]} To time it on the host, use device="cpu".')
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return f"cuda:{torch.cuda.current_device()}"
    return f"cuda:{sys.modules['cupy'].cuda.runtime.getDevice()}" if "cupy" in sys.modules else name
