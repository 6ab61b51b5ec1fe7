"""Triton's `Autotuner`, with kerndyno's `run`."""

import gc
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from triton.runtime import autotuner as tritons

from kerndyno.autotuning.startup import when_imported

BUDGET, TIMEOUT_S = 96, 10.0
TRITONS_RUN, _TRITONS_INIT = tritons.Autotuner.run, tritons.Autotuner.__init__
_SCALARS = frozenset((int, float, bool, str, type(None)))
_type_names: dict[object, str] = {}
# Every autotuner that kerndyno runs, by its id, in the order of their making.
KNOWN: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Extras:
    """What `kd.autotune` takes beyond Triton's arguments. `ignored` are names in the configs that heuristics set."""

    reference: Any = None
    params: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    where: Sequence[Any] = ()
    budget: int = BUDGET
    timeout_s: float = TIMEOUT_S
    ignored: tuple[str, ...] = ()


def run(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Every call of a tuned kernel comes through here, so the way to its launch is kept short."""
    names, configs = self.arg_names, self.configs
    if len(configs) > 1 or self.extras.reference or self.extras.params:
        given = dict(zip(names, args, strict=False), **kwargs)
        parts = [given[name] for name in self.keys if name in given]
        for value in given.values():
            if type(value) not in _SCALARS and (dtype := getattr(value, "dtype", None) or _of_base(value)):
                parts.append(_type_names.get(dtype) or _type_names.setdefault(dtype, str(dtype)))
        if (config := self.cache.get(key := tuple(parts))) is None:
            # It needs PyTorch, which a program may import after Triton.
            config = import_module("kerndyno.autotuning.choosing").choose(self, key, args, kwargs)
            if config is None:
                return TRITONS_RUN(self, *args, **kwargs)
    else:
        config = configs[0]
    self.best_config, values = config, config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook(dict(zip(names, args, strict=False), **kwargs, **values))
    return self.fn.run(*args, **kwargs, **values)


def _of_base(value: object) -> object:
    """Triton leaves a descriptor's type out of its key, and so runs a config on types that it never saw."""
    return getattr(getattr(value, "base", None), "dtype", None)


def _init(self: Any, *args: Any, **kwargs: Any) -> None:
    _TRITONS_INIT(self, *args, **kwargs)
    KNOWN[id(self)] = self


class Autotuner(tritons.Autotuner):  # type: ignore[misc]
    __init__, run, extras = _init, run, Extras()


def replace_tritons() -> None:
    """In its class, so that no way of importing or subclassing it is missed, nor a kernel that exists already."""
    if (kind := tritons.Autotuner).run is not run:
        kind.__init__, kind.run, kind.extras = _init, run, Extras()
        KNOWN.update(
            {id(one): one for one in gc.get_referrers(kind, *kind.__subclasses__()) if kind in type(one).__mro__}
        )


when_imported(
    "torch._higher_order_ops.triton_kernel_wrap", lambda: import_module("kerndyno.autotuning.compiled_graphs").install()
)
