"""A list of `triton.Config`s as a space of parameters."""

from collections.abc import Iterable
from typing import Any

from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import Condition
from kerndyno.spec.values import Config, plain

# Options that Triton sets in every config, with the values that are too usual to write down.
UNSAID = {
    "num_ctas": 1,
    **dict.fromkeys(("num_buffers_warp_spec", "num_consumer_groups", "reg_dec_producer", "reg_inc_consumer"), 0),
}


def as_space(configs: Any, name: str) -> tuple[dict[str, list[Any]], Config, Condition]:
    """Each parameter's values, the first config, and the rule that allows only those listed."""
    while hasattr(configs, "fn") and not hasattr(configs, "configs"):  # a decorator around the autotuner
        configs = configs.fn
    given = getattr(configs, "configs", configs)
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(hasattr(config, "all_kwargs") for config in listed):
        raise Error(f"configs= of {name} is an autotuned kernel or a list of triton.Config, not {configs!r}.")
    if any(config.pre_hook for config in listed):
        raise Error(f"A config of {name} has a pre_hook. Do its work in the function, or use kerndyno.autotune.")
    rows = [{key: plain(value, f"In a config, {key!r}") for key, value in c.all_kwargs().items()} for c in listed]
    names = [*dict.fromkeys(key for row in rows for key, value in row.items() if UNSAID.get(key, ()) != value)]
    if lacking := [key for key in names if any(key not in row for row in rows)]:
        raise Error(f"Only some configs of {name} set {lacking[0]}. Set it in all of them.")
    allowed = {tuple(row[key] for key in names) for row in rows}
    rule = Callback(lambda **config: tuple(config[key] for key in names) in allowed, f"`configs` of {name}")
    rule.names, rule.takes_rest = tuple(names), False
    return {key: [row[key] for row in rows] for key in names}, {key: rows[0][key] for key in names}, rule
