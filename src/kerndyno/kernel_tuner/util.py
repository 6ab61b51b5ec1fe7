"""The names of Kernel Tuner's `util` that scripts use on their results."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from kerndyno.kernel_tuner.errors import BadArgument

Result = dict[str, Any]


class ErrorConfig(str):
    """What a skipped config has under the key `__error__`. It reads as the name of its class."""

    def __new__(cls, _: str = "") -> Self:
        return super().__new__(cls, cls.__name__)

    def __repr__(self) -> str:
        return type(self).__name__


class InvalidConfig(ErrorConfig):
    pass


class CompilationFailedConfig(ErrorConfig):
    pass


class RuntimeFailedConfig(ErrorConfig):
    pass


def get_config_string(
    params: Mapping[str, Any], keys: Collection[str] | None = None, units: Mapping[str, str] | None = None
) -> str:
    """The `keys` of a result, or all of them, on one line."""

    def shown(name: str, value: Any) -> str:
        unit = "" if isinstance(value, ErrorConfig) else (units or {}).get(name, "")
        return f"{name}={value:.3f}{unit}" if isinstance(value, float) else f"{name}={value!s}{unit}"

    return ", ".join(shown(name, value) for name, value in params.items() if not keys or name in keys)


def get_instance_string(params: Mapping[str, Any]) -> str:
    return "_".join(map(str, params.values()))


def get_best_config(results: Sequence[Result], objective: str, objective_higher_is_better: bool = False) -> Result:
    """The best of those that ran. If all were skipped, the first."""
    if not results:
        raise BadArgument("results is empty, so there is no best config. Check the restrictions.")
    ran = [result for result in results if "__error__" not in result]
    if lacking := [result for result in ran if objective not in result]:
        raise BadArgument(f"The objective {objective!r} is not among a result's keys: {', '.join(lacking[0])}.")
    choose = max if objective_higher_is_better else min
    numbered = (result for result in ran if result[objective] == result[objective])  # not NaN
    return choose(numbered, key=lambda result: result[objective], default=results[0])
