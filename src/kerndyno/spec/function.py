"""`Function`: a Python callable as a kernel."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.kernel import Amount, Tunable
from kerndyno.spec.lazy import require_eager
from kerndyno.spec.rules import Condition, Where
from kerndyno.spec.triton_configs import as_space

_ARRAYS = {"cpu": ("numpy", "torch"), "cuda": ("torch", "cupy")}


class Function(Tunable):
    """A Python callable as a kernel, such as one that launches Triton. It is checked and tuned like any other.

    Args:
        fn: Gets the arguments, axes and parameters that it names, and `device`. It writes its outputs in place, or
            returns them: in a dict, in a tuple, or bare if there is one. Copying what it returns is not timed.
        device, arrays: "cpu" with "numpy" or "torch", or "cuda" with "torch" or "cupy".
        name: Its name in results. By default, the callable's.
        params, default, where, baseline, note, bytes, flops: As for a `Kernel`.
        configs: In place of `params`, an autotuned Triton kernel or a list of its `triton.Config`s.
        setup: Runs untimed before each series of runs. It names what `fn` can, and may return a dict of more names.
    """

    language = "python"

    def __init__(
        self,
        fn: Callable[..., Any],
        device: str = "cpu",
        arrays: str = "numpy",
        *,
        name: str | None = None,
        params: Mapping[str, Iterable[Any]] | None = None,
        configs: Any = None,
        default: Mapping[str, Any] | None = None,
        where: Where = None,
        baseline: bool = False,
        setup: Callable[..., Mapping[str, Any] | None] | None = None,
        note: str = "",
        bytes: Amount = None,
        flops: Amount = None,
    ) -> None:
        name = name or getattr(fn, "__name__", "").strip("<>") or "function"
        if configs is not None and params is not None:
            raise Error(f"{name} has both params= and configs=. Keep one.")
        listed: tuple[Condition, ...] = ()
        if configs is not None:
            params, first, rule = as_space(configs, name)
            default, listed = default or first, (rule,)
        super().__init__(name, params, default, where, None, baseline, note, bytes, flops)
        self.where = (*listed, *self.where)
        if device not in _ARRAYS:
            raise Error(f"{self.name} has device={device!r}. A function runs on 'cpu' or 'cuda'.")
        if arrays not in _ARRAYS[device]:
            choices = " or ".join(f"arrays={choice!r}" for choice in _ARRAYS[device])
            raise Error(f"{self.name} cannot get {arrays} arrays on {device}. Pass {choices}.")
        self.device, self.arrays = device, arrays
        # A PyTorch module's names are those of its `forward`.
        self.fn = Callback(getattr(fn, "forward", fn), f"The function {self.name}")
        require_eager(self.fn.function, self.fn.role)
        self.fn.function = fn
        if not self.fn.names and self.fn.takes_rest:
            raise Error(f"{self.name} names no argument, so it would get no array. Name them, or use functools.wraps.")
        self.setup = None if setup is None else Callback(setup, f"`setup` of {self.name}")
        if self.setup:
            require_eager(self.setup.function, self.setup.role)

    def __repr__(self) -> str:
        return f"Function({self.name!r})"
