"""The config for a key that this process has not seen: from the table, from the store, or by tuning."""

import dataclasses
import json
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import triton

from kerndyno.autotuning import pinned, startup
from kerndyno.autotuning.call import Call
from kerndyno.autotuning.configs import Configs, Listed, Product, label
from kerndyno.autotuning.pinned import Pin, Section
from kerndyno.autotuning.source import code_digest, is_kernel, name_of, source_digest
from kerndyno.autotuning.tensors import replaced
from kerndyno.autotuning.verdict import Verdict
from kerndyno.backends import locks
from kerndyno.execute.functions.triton import hashing
from kerndyno.spec.errors import Error
from kerndyno.spec.rules import bind_rules
from kerndyno.spec.values import Config, format_case, format_config
from kerndyno.storage.fingerprint import fingerprint
from kerndyno.storage.keys import digest, method_key
from kerndyno.storage.store import Store

_MOST_TRIED_TO_FIT, _NEIGHBOURS = 64, 4
_choosing = threading.RLock()  # Triton's pruning keeps the call's arguments in the autotuner
_said: set[str] = set()
_tuned: dict[tuple[str, str, str], list[Pin]] = {}  # by kernel, device and source


def _unlock() -> None:
    """In a fork, the thread that was choosing is gone."""
    global _choosing
    _choosing = threading.RLock()


os.register_at_fork(after_in_child=_unlock)


def choose(autotuner: Any, key: tuple[Any, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """None where only Triton's own autotuner can."""
    call = Call(autotuner.fn, args, kwargs)
    hashed = None if call.is_interpreted else hashing()
    if not call.is_interpreted and (kind := triton.runtime.driver.active.get_current_target().backend) != "cuda":
        _say(f"kerndyno tunes on NVIDIA's GPUs, so Triton's own autotuner runs on this one ({kind}).")
        return None
    is_capturing = not call.is_interpreted and torch.cuda.is_current_stream_capturing()
    if not call.is_interpreted and not is_capturing and not startup.is_frozen():
        # Before any lock: the work that it waits for may need another rank, which may need that lock.
        torch.cuda.current_stream().synchronize()
    with _choosing:
        if key in autotuner.cache:
            return autotuner.cache[key]
        config, is_lasting = _Chooser(autotuner, call, is_capturing).choose()
        if is_lasting:
            autotuner.cache[key] = config
    if hashed:
        hashed.join()
    return config


class _Chooser:
    def __init__(self, autotuner: Any, call: Call, is_capturing: bool) -> None:
        self._autotuner, self._call, self._is_capturing = autotuner, call, is_capturing
        self._name, self._source = name_of(call.jitted.fn), source_digest(call.jitted)
        if autotuner.extras.reference:  # it may refuse what a majority had pinned
            self._source = digest(self._source, "reference")[: len(self._source)]
        self._model = "interpreter" if call.is_interpreted else torch.cuda.get_device_name()
        self._tuned = _tuned.setdefault((self._name, self._model, self._source), [])
        tensors: list[Any] = []
        for value in map(call.given.get, call.parameters):
            replaced(value, torch.Tensor, tensors.append)
        types = " ".join(str(one.dtype).removeprefix("torch.") for one in tensors)
        self._wanted = Pin({name: label(call.given[name]) for name in autotuner.keys if name in call.given}, types, {})
        self._label = f"{self._name} {format_case(self._wanted.key)}".strip()
        self._table = Path(os.environ[startup.TABLE]) if os.environ.get(startup.TABLE) else None

    def choose(self) -> tuple[Any, bool]:
        """The config, and whether it stands for the key from now on."""
        call, first = self._call, self._configs.find(self._first)
        if call.keywords.get("warmup") or not math.prod(self._grid_of(first)):
            return first, False
        # As Triton does, once it has tuned.
        self._autotuner.pre_hook(call.given | first.all_kwargs(), reset_only=True)
        if not self._autotuner.extras.reference and len(self._configs.some(2)) == 1:
            return first, True
        section, doubt = self._section
        for pin in section.configs if section and not doubt else ():
            if pin.is_for(self._wanted) and (pin.checked or startup.is_frozen()):
                if (config := self._configs.find(pin.config)) and self._fits(config):
                    self._tell("pinned")
                    return config, True
                doubt = (
                    f"{self._label} is pinned to {format_config(pin.config)}, which is not among this call's configs"
                    f" or does not fit the GPU. It takes the nearest entry. Mend {self._table}, or make it again."
                )
        if startup.is_frozen():
            self._tell("nearest" if section else "untuned", [doubt] * bool(doubt))
            return self._nearest(), True
        try:
            return self._config_of(self._verdict()), True
        except _Untuned as cause:
            self._tell(
                "untuned", [f"{self._label} was not tuned, and runs with a config that was not checked here. {cause}"]
            )
            return self._nearest(), not self._is_capturing

    @cached_property
    def _configs(self) -> Configs:
        autotuner, call, extras = self._autotuner, self._call, self._autotuner.extras
        if extras.params:
            scalars = {name: value for name, value in call.given.items() if isinstance(value, int | float | str)}
            return Product(extras.params, bind_rules(extras.where, extras.params, scalars, {}, call.given))
        autotuner.nargs = call.positional
        try:
            return Listed(autotuner.prune_configs(call.keywords), extras.ignored)
        finally:
            autotuner.nargs = None

    @cached_property
    def _first(self) -> Config:
        if not (some := self._configs.some(1)):
            raise Error(f"The space is empty: `where` allows no config of {self._label}. Loosen a rule.")
        return some[0]

    @cached_property
    def _section(self) -> tuple[Section | None, str]:
        """The table's part for this kernel, and why it may not hold here."""
        if not self._table:
            if startup.is_frozen():
                raise Error(f"{startup.FROZEN} is set, and no table is. Set {startup.TABLE} to its file.")
            return None, ""
        sections = (pinned.read if startup.is_frozen() else pinned.read_if_begun)(self._table)
        own = [one for one in sections if one.kernel == self._name]
        own.sort(key=lambda one: (one.device != self._model, one.source != self._source))
        if not own:
            return (
                None,
                f"{self._name} is not in {self._table}, so it runs with its first config. Make the table again.",
            )
        causes = [f"was tuned on another card ({own[0].device}, not {self._model})"] * (own[0].device != self._model)
        causes += ["has been edited since it was tuned"] * (own[0].source != self._source)
        return own[0], f"{self._name} {' and '.join(causes)}. Make {self._table} again." * bool(causes)

    def _verdict(self) -> Verdict:
        """Of the processes that want it at once, one tunes and the others wait."""
        call, extras, start = self._call, self._autotuner.extras, time.perf_counter()
        constants = {name: label(call.given[name]) for name in call.constants if name in call.given}
        called = [
            source_digest(one)
            for one in (call.given | self._configs.find(self._first).kwargs).values()
            if is_kernel(one)
        ]
        heuristics, reference = [*map(code_digest, call.heuristics.values())], extras.reference
        kernel = self._name, self._source, called, heuristics, constants, self._configs.identity
        zeroed = self._autotuner.reset_to_zero
        checks = reference and fingerprint(reference.function), extras.budget, extras.timeout_s, zeroed
        key = digest(method_key(), triton.__version__, self._model, self._wanted, kernel, checks)
        with closing(Store(None)) as store:
            if not (verdict := self._recall(store, key)):
                if self._is_capturing:
                    raise _Untuned("Nothing can be timed while a CUDA graph is captured. Call it once before that.")
                with locks.named(f"key-{key}", self._label):
                    if not (verdict := self._recall(store, key)):
                        verdict = self._tune(store, digest(key, self._grid_code))
                        verdict = dataclasses.replace(verdict, grids=self._grid_code)
                        if verdict.is_lasting:
                            store.put(key, "autotuned", dataclasses.asdict(verdict))
                        self._announce(verdict, time.perf_counter() - start)
                        return verdict
        self._autotuner.bench_time = 0.0
        self._tell("stored", [f"{self._label}: {verdict.note}"] * bool(verdict.note), verdict)
        return verdict

    def _recall(self, store: Store, key: str) -> Verdict | None:
        """A grid's function is no part of the key, since each place that launches the kernel has its own."""
        verdict = Verdict(**record) if (record := store.get(key)) else None
        if not verdict or any(verdict.grids.get(name, code) != code for name, code in self._grid_code.items()):
            return None
        return verdict if not verdict.winner or self._configs.find(verdict.winner) else None

    @cached_property
    def _grid_code(self) -> dict[str, str]:
        grid = self._call.keywords["grid"]
        return {getattr(grid, "__qualname__", ""): code_digest(grid)} if callable(grid) else {"": ""}

    def _tune(self, store: Store, key: str) -> Verdict:
        from kerndyno.autotuning import tuning  # a start that times nothing does not load the engine

        extras, device = (
            self._autotuner.extras,
            "cpu" if self._call.is_interpreted else f"cuda:{torch.cuda.current_device()}",
        )
        starts = [*self._nearby()][:_NEIGHBOURS]
        task = tuning.Task(
            self._name,
            key,
            device,
            self._call,
            self._configs,
            starts,
            extras.reference,
            extras.budget,
            extras.timeout_s,
            self._autotuner.reset_to_zero,
        )
        try:
            return tuning.tune(task, store)
        except tuning.Unsettled as cause:
            raise _Untuned(cause) from None

    def _announce(self, verdict: Verdict, elapsed_s: float) -> None:
        self._autotuner.bench_time = elapsed_s
        lines = [verdict.note + " It keeps its first config." * (not verdict.winner)] * bool(verdict.note)
        lines += verdict.complaints()
        self._tell("tuned", [f"{self._label}: " + "\n".join(lines)] * bool(lines), verdict)
        if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
            print(
                f"Triton autotuning for function {self._call.jitted.fn.__name__},\nwith key as {self._wanted.key},\n"
                f"finished after {elapsed_s:.2f}s,\nbest config selected: {self._configs.find(self._settled(verdict))};"
            )

    def _settled(self, verdict: Verdict) -> Config:
        if verdict.winner:
            return verdict.winner
        failed = [settings for settings, *_ in verdict.refused]
        spared = [settings for settings in self._configs.some(_MOST_TRIED_TO_FIT) if settings not in failed]
        return self._first_that_fits(spared)

    def _config_of(self, verdict: Verdict) -> Any:
        find, settings = self._configs.find, self._settled(verdict)
        timings = [*verdict.timings, *((one, [math.inf] * 3) for one, *_ in verdict.refused)]
        self._autotuner.configs_timings = {config: times for one, times in timings if (config := find(one))}
        self._tuned.append(pin := Pin(self._wanted.key, self._wanted.types, settings, verdict.winner is not None))
        if self._table and verdict.is_lasting:
            pinned.add(self._table, Section(self._name, self._model, self._source, [pin]))
        return find(settings)

    def _nearby(self) -> Iterator[Config]:
        """The configs of other keys that this call may use."""
        section, seen = self._section[0], list[Config]()
        for pin in pinned.nearest([*(section.configs if section else ()), *self._tuned], self._wanted):
            if pin.config not in seen and self._configs.find(pin.config):
                seen.append(pin.config)
                yield pin.config

    def _nearest(self) -> Any:
        return self._configs.find(self._first_that_fits([*self._nearby()]))

    def _first_that_fits(self, preferred: Sequence[Config]) -> Config:
        """If none does, the launch of the first will say why."""
        tried = (*preferred, *self._configs.some(_MOST_TRIED_TO_FIT))
        return next((settings for settings in tried if self._fits(self._configs.find(settings))), self._first)

    def _fits(self, config: Any) -> bool:
        """Whether it compiles for these arguments, and the GPU has the registers and the shared memory."""
        with suppress(Exception):
            if not self._call.is_interpreted:
                hashing().join()
                self._call.jitted.run(**self._call.resolve(config).values, grid=None, warmup=True)._init_handles()
            return True
        return False

    def _grid_of(self, config: Any) -> tuple[int, ...]:
        return self._call.grid(self._call.resolve(config).values)

    def _tell(self, how: str, notes: Sequence[str] = (), verdict: Verdict | None = None) -> None:
        """`kerndyno run` sums these up when its program ends."""
        for note in notes:
            _say(note)
        if log := os.environ.get(startup.EVENTS):
            event: dict[str, Any] = {
                "kernel": self._name,
                "key": [self._model, self._wanted.key, self._wanted.types],
                "how": how,
                "notes": notes,
            }
            event |= {"gain": verdict.gain, "refused": verdict.refused} if verdict else {}
            with suppress(OSError), Path(log).open("ab", buffering=0) as file:
                file.write(json.dumps(event).encode() + b"\n")


class _Untuned(Exception):
    pass


def _say(message: str) -> None:
    """Once, at the line of the program that launched the kernel."""
    if message not in _said:
        _said.add(message)
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("kerndyno", "triton"):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, RuntimeWarning, stacklevel=level)
