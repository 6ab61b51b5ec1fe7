"""The layouts of tasks that are written in PyTorch: KernelBench's files and GPU MODE's folders."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from kerndyno.judging.sources import Modules, Source
from kerndyno.spec.errors import Error
from kerndyno.spec.values import Case

# KernelBench's own, as both rtol and atol.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-2}
_WEIGHTS_SEED = 42
_SEEDS = 100_003  # some tasks add their seed to their values, so it has to stay small

# From a task's inputs, as one value, to its outputs.
Entry = Callable[[Any], Any]


class TorchTask(ABC):
    """A value that can be sent to a worker, and used as a key. Only its methods import PyTorch."""

    name: str
    # Whether its check decides on an answer that returns other types than the reference does.
    allows_other_types: ClassVar[bool]

    @property
    @abstractmethod
    def cases(self) -> list[tuple[Case, bool]]:
        """Each with whether it is timed."""

    @property
    def tolerance(self) -> float | None:
        """As both rtol and atol. A task without one has a `complaint`."""
        return None

    @abstractmethod
    def inputs(self, case: Case, seed: int) -> Any:
        """PyTorch's generators are seeded, and its default device is set. Seed 0 gives the task's own inputs."""

    @abstractmethod
    def reference(self, device: str, in_float64: bool = False) -> Entry: ...

    def complaint(self, inputs: Any, outputs: Any) -> str | None:
        """What the task's own check has against these outputs."""
        raise NotImplementedError

    @abstractmethod
    def load(self, answer: Source | None, device: str) -> Entry:
        """In a worker, which may be changed for good. None stands for the reference."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True)
class KernelBenchTask(TorchTask):
    name: str
    source: Source
    dtype: str

    allows_other_types = False

    @property
    def cases(self) -> list[tuple[Case, bool]]:
        return [({}, True)]

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.dtype]

    def inputs(self, case: Case, seed: int) -> Any:
        device = import_module("torch").empty(0).device
        return [self._converted(one, device) for one in self._module.get_inputs()]

    def reference(self, device: str, in_float64: bool = False) -> Entry:
        if device not in self._models:
            self._models[device] = self._model(self._module.Model, device)
        model = copy.deepcopy(self._models[device]).double() if in_float64 else self._models[device]
        return lambda inputs: model(*inputs)

    def load(self, answer: Source | None, device: str) -> Entry:
        if answer is None or (answer.content == self.source.content and not hasattr(self._module, "ModelNew")):
            return self.reference(device)
        # As in KernelBench, the answer starts with the task's names.
        model = self._model(entry_of(answer, "ModelNew", vars(self._module)), device)
        return lambda inputs: model(*inputs)

    @cached_property
    def _module(self) -> Any:
        return self.source.run("kerndyno_task")

    @cached_property
    def _models(self) -> dict[str, Any]:
        return {}

    def _model(self, kind: Callable[..., Any], device: str) -> Any:
        """Two models get the same weights from the same seed, on the CPU."""
        torch = import_module("torch")
        gpus = [] if device == "cpu" else [torch.device(device).index]
        with torch.random.fork_rng(gpus), torch.device("cpu"), torch.no_grad():

            def seed() -> None:
                for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                    generator.manual_seed(_WEIGHTS_SEED)

            seed()
            arguments = [self._converted(one, device) for one in self._module.get_init_inputs()]
            seed()
            model = kind(*arguments)
        return model.to(device=device, dtype=getattr(torch, self.dtype))

    def _converted(self, value: Any, device: Any) -> Any:
        """Indices and masks keep their types."""
        torch = import_module("torch")
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(device, getattr(torch, self.dtype) if value.is_floating_point() else value.dtype)


@dataclass(frozen=True)
class GpuModeTask(TorchTask):
    name: str
    modules: Mapping[str, Source]
    tests: list[Case]
    benchmarks: list[Case]

    allows_other_types = True

    @property
    def cases(self) -> list[tuple[Case, bool]]:
        tests = [(case, not self.benchmarks) for case in self.tests if case not in self.benchmarks]
        return [*tests, *((case, True) for case in self.benchmarks)]

    def inputs(self, case: Case, seed: int) -> Any:
        other = {"seed": case["seed"] + 1 + seed % _SEEDS} if seed and "seed" in case else {}
        return self._module.generate_input(**{**case, **other})

    def reference(self, device: str, in_float64: bool = False) -> Entry:
        entry: Entry = self._module.ref_kernel
        return entry

    def complaint(self, inputs: Any, outputs: Any) -> str | None:
        """Older tasks return only the message."""
        found = self._module.check_implementation(inputs, outputs)
        passed, message = found if isinstance(found, tuple) else (not found, found)
        return None if passed else str(message) or "check_implementation refused it."

    def load(self, answer: Source | None, device: str) -> Entry:
        Modules(self.modules).install()
        if answer is None or answer.content == self.modules["reference"].content:
            entry: Entry = import_module("reference").ref_kernel
            return entry
        return entry_of(answer, "custom_kernel")

    @cached_property
    def _module(self) -> Any:
        with Modules(self.modules).installed():
            module = import_module("reference")
        for name in ("generate_input", "ref_kernel", "check_implementation"):
            if not hasattr(module, name):
                raise Error(f"{self.modules['reference'].path} defines no {name}, which a GPU MODE task needs.")
        return module


def entry_of(answer: Source, name: str, given: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """In a worker. As for a script, the modules beside it can be imported."""
    sys.path.append(str(answer.path.parent))
    entry: Callable[..., Any] | None = getattr(answer.run("submission", given), name, None)
    if not callable(entry):
        raise NameError(f"{answer.path.name} defines no {name}. Define it at the top level of the file.")
    return entry


def read_gpu_mode(name: str, folder: Path) -> GpuModeTask:
    import yaml

    file = folder / "task.yml"
    try:
        described = yaml.safe_load(Source.read(file).content)
        listed = {entry["name"]: entry["source"] for entry in described.get("files") or ()}
        tests, benchmarks = ([dict(case) for case in described.get(key) or ()] for key in ("tests", "benchmarks"))
    except yaml.YAMLError as error:
        raise Error(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        advice = "Give `files` a name and a source each, and write `tests` and `benchmarks` as lists of keywords."
        raise Error(f"{file} is not a GPU MODE task. {advice}") from None
    if not tests and not benchmarks:
        raise Error(f"{file} lists no `tests` and no `benchmarks`. Add one, as in {{size: 128, seed: 1}}.")
    beside = {one: one for one in ("task.py", "utils.py") if (folder / one).exists()}
    files = {"reference.py": "reference.py", **beside, **listed}
    modules = {
        Path(one).stem: Source.read(folder / source)
        for one, source in files.items()
        if one.endswith(".py") and one != "eval.py" and not source.startswith("@")
    }
    return GpuModeTask(name, modules, tests, benchmarks)
