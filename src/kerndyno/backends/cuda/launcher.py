"""Launches compiled CUDA on a caller's own memory and stream, with no wait."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from kerndyno.backends.cuda.driver import checked
from kerndyno.backends.cuda.host_code import packed
from kerndyno.backends.cuda.launches import release_with
from kerndyno.backends.cuda.queues import Queues, order
from kerndyno.backends.protocol import Dispatch, Region


class GpuLauncher:
    """Made with `context` current. A run's first stream is the caller's, and others fork from it and join it."""

    def __init__(self, queues: Queues, context: Any, dispatches: Sequence[Dispatch]) -> None:
        self._context, self._modules = context, [step.module for step in dispatches]
        labels = list(dict.fromkeys(step.launch.stream for step in dispatches))
        self._sides = [queues.stream(number) for number in range(1, len(labels))]
        self._launches = [
            (
                packed(step, [np.uint64(0) if isinstance(a, Region) else a for a in step.args]),
                [None, *self._sides][labels.index(step.launch.stream)],
            )
            for step in dispatches
        ]
        self.cells = [launch.values for launch, _ in self._launches]
        if self._sides:
            self._event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            release_with(self, cu.cuEventDestroy, self._event)

    def __call__(self, stream: int) -> None:
        if int(cu.cuCtxGetCurrent()[1]) != int(self._context):
            checked(cu.cuCtxPushCurrent(self._context))
            try:
                return self(stream)
            finally:
                cu.cuCtxPopCurrent()
        for side in self._sides:
            order(stream, side, self._event)
        for launch, own in self._launches:
            launch(stream if own is None else own)
        for side in self._sides:
            order(side, stream, self._event)
