"""The process in which a config runs to be watched, by a profiler around it or by a timer inside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection

from kerndyno import backends
from kerndyno.backends.protocol import Dispatch, Run
from kerndyno.execute.executor import Executor
from kerndyno.execute.messages import RunJob
from kerndyno.execute.serving import serve
from kerndyno.execute.watched import jobs
from kerndyno.explaining.occupancy import Launched
from kerndyno.explaining.sampling import Samples, sample
from kerndyno.explaining.triton_launches import triton_launches
from kerndyno.measuring.buffers import BufferPlan


def main(channel: int, lifeline: int) -> None:
    serve(channel, lifeline, _answering)


def _answering(connection: Connection) -> Iterator[object]:
    device = connection.recv()
    executor = _Watched(backends.api(device.backend).open_device(device))
    yield None
    for plans, request in jobs(connection):
        yield executor.watch(plans, request)


class _Watched(Executor):
    """The config has been checked already."""

    def watch(self, plans: Sequence[BufferPlan], request: RunJob) -> Samples | list[tuple[Launched, bytes]]:
        self.load([replace(plan, expected=None) for plan in plans], None)
        self._use_strides(request.job.function is not None)
        guarded = self._guarded.with_scratch(request.job.scratch)
        try:
            run = Run(tuple(guarded.restore()), self._ready(request, guarded)[0])
            return self._on_cpu(run) if self.backend.info.is_host else self._on_gpu(run)
        finally:
            self._functions.release()
            self.load([], None)

    def _on_cpu(self, run: Run) -> Samples:
        libraries = dict.fromkeys(step.module for step in run.timed if isinstance(step, Dispatch))
        with self.backend.sampler(run) as sampler:
            samples = sample(sampler, list(libraries))
        # The copies that restore in-place arguments are no part of its time.
        for name in [name for name in samples.others if run.before and name.startswith("libc.")]:
            del samples.others[name]
        return samples

    def _on_gpu(self, run: Run) -> list[tuple[Launched, bytes]]:
        """The first run is where a framework compiles and tunes."""
        from kerndyno.backends.cuda.device import Gpu

        assert isinstance(self.backend, Gpu)
        with self.backend.sampler(replace(run, once=True)) as sampler:
            sampler.repeat(1)
            with triton_launches() as seen, self.backend.profiled():
                sampler.repeat(1)
        return seen
