"""Built-in metrics that take a measuring pass of their own. A pass runs only if something names its metric."""

from collections.abc import Callable

from kerndyno.measuring.observers import energy, error, sustained
from kerndyno.measuring.observers.subject import Subject

# The finals ask for this one. It is no metric, as most configs have no value for it.
SUSTAINED = "sustained_s"
# Each runs in the worker, once a config has been checked and timed. None means that it has no value for this config.
OBSERVERS: dict[str, Callable[[Subject], float | None]] = {
    "error": error.observe,
    "energy_j": energy.energy_j,
    "power_w": energy.power_w,
    SUSTAINED: sustained.observe,
}
# These keep the device busy for more than a second.
SLOW = ("energy_j", "power_w")
