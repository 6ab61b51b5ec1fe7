"""What the GPU's samplers share: they time by CUPTI while they can, and hold it no longer than they must."""

from abc import ABC, abstractmethod
from typing import Self

from kerndyno.backends.cuda import cupti
from kerndyno.backends.protocol import Batch
from kerndyno.spec.errors import Error


class CuptiSampler(ABC):
    """Without `may_rerun`, a run that CUPTI failed to time is an error, and is not made again for another timer."""

    def __init__(self, with_copies: bool = False, may_rerun: bool = True) -> None:
        self._with_copies, self._may_rerun = with_copies, may_rerun
        self._cupti: cupti.Cupti | None = None
        self._no_cupti = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release_cupti()

    def take(self, count: int) -> Batch:
        if not self._no_cupti:
            try:
                return self._take_by_cupti(count)
            except cupti.NoCupti as reason:
                self._no_cupti, has_run = str(reason), self._cupti is not None
                self._release_cupti()
                if has_run and not self._may_rerun:
                    raise Error(f"The launch was made, but not timed: {reason}. Time it with Device.time.") from None
        return self._take_otherwise(count, self._no_cupti)

    @abstractmethod
    def _take_by_cupti(self, count: int) -> Batch: ...

    @abstractmethod
    def _take_otherwise(self, count: int, why: str) -> Batch: ...

    def _hold_cupti(self) -> cupti.Cupti:
        if not self._cupti:
            cupti.load().start(self._with_copies)
            self._cupti = cupti.load()
        return self._cupti

    def _release_cupti(self) -> None:
        if self._cupti:
            self._cupti.stop()
            self._cupti = None
