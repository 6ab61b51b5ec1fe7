"""`kd.autotune` and `kd.pin`. Neither imports Triton until it is called."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from kerndyno.autotuning import startup
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.rules import Where, conditions

_LISTED = 32


def autotune(
    configs: Sequence[Any] | None = None,
    key: Sequence[str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    reference: Callable[..., Any] | None = None,
    params: Mapping[str, Iterable[Any]] | None = None,
    where: Where = None,
    budget: int = 96,
    timeout_s: float = 10.0,
) -> Callable[[Any], Any]:
    """Decorate a kernel as `triton.autotune` does. It tunes on copies, checks every config, and keeps the winner.

    Args:
        configs, key, prune_configs_by: As in Triton.
        reset_to_zero, pre_hook: Applied once to your tensors before a key's first run, as in Triton. A config may
            add to a tensor in `reset_to_zero` even if most others overwrite it.
        restore_value, post_hook: Never needed or called, since your tensors see only one run.
        warmup, rep, use_cuda_graph, do_bench, cache_results: Kept as attributes. kerndyno times and stores by itself.
        reference: Gets copies of the arguments that it names. It returns the output, or a dict of them by argument
            name, or writes them in place. Without it, the configs are checked against each other.
        params: In place of `configs`, the values of each constant, and of `num_warps` and `num_stages`.
        where: Rules for `params`, as for a `Kernel`. They may also name the kernel's arguments.
        budget: The most configs to try for a key. A longer list is searched.
        timeout_s: The limit for one config's runs, and as much again for each GiB of arguments.
            Compiling does not count.
    """
    try:
        import_module("triton")  # by itself first: under `pin`, its import is what imports the next
        module, tools = (import_module(f"kerndyno.autotuning.{name}") for name in ("autotuner", "configs"))
    except ModuleNotFoundError as error:
        raise Error(f"kerndyno.autotune needs Triton and PyTorch ({error}). Install them.") from None
    if params is not None and (configs or prune_configs_by):
        raise Error("params= takes the place of configs= and prune_configs_by=. Drop those, and prune with where=.")
    if params is None and (where is not None or configs is None):
        raise Error("autotune needs either configs=, or params= with any where=.")
    if type(budget) is not int or budget < 1 or not isinstance(timeout_s, int | float) or not timeout_s > 0:
        raise Error(f"budget={budget!r} must be a whole number and timeout_s={timeout_s!r} a number, both above 0.")
    if isinstance(key, str):
        raise Error(f"key is a list of argument names. Write key=[{key!r}].")
    values = {name: _values(name, given) for name, given in (params or {}).items()}

    def decorate(kernel: Any) -> Any:
        if not hasattr(kernel, "arg_names"):
            raise Error(f"autotune decorates a Triton kernel, not {kernel!r}. Put @triton.jit below it.")
        known = [*kernel.arg_names, *tools.OPTIONS]
        if unknown := [name for name in values if name not in known]:
            raise Error(f"The kernel has no parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
        rules = conditions(where, "`where` of autotune")
        listed = tools.sample_of(values, rules, _LISTED) if values else configs
        made = module.Autotuner(
            kernel, kernel.arg_names, listed, key, reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by
        )
        made.num_warmups, made.num_reps, made.use_cuda_graph, made.cache_results = (
            warmup,
            rep,
            use_cuda_graph,
            cache_results,
        )
        if do_bench:
            made.do_bench = do_bench
        checker = reference and Callback(reference, f"`reference` of {made.base_fn.__name__}")
        made.extras = module.Extras(checker, values, rules, budget, timeout_s)
        return made

    return decorate


def pin(table: str | os.PathLike[str], frozen: bool = False) -> None:
    """Run every `triton.autotune` of this program through kerndyno, as `kerndyno run` does.

    Call it before the first kernel runs. It sets `KERNDYNO_TABLE`, so the processes that start later follow it.

    Args:
        table: The file of pinned configs. Those that it lacks are tuned and added to it.
        frozen: Whether to time nothing and write nothing. A size that the table lacks takes the nearest entry.
    """
    os.environ.update(environment_for(table, frozen))
    startup.install()


def environment_for(table: str | os.PathLike[str], frozen: bool) -> dict[str, str]:
    """What pins a program and its children. A table that would be of no use fails now."""
    from kerndyno.autotuning import pinned  # these load NumPy, which a decorator should not
    from kerndyno.results.output import OutputFile

    path = Path(table).absolute()
    if frozen:
        pinned.read(path)
    else:
        OutputFile(path).check()
        pinned.read_if_begun(path)
    folders = [str(Path(__file__).with_name("site")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {startup.TABLE: str(path), startup.FROZEN: str(int(frozen)), "PYTHONPATH": os.pathsep.join(folders)}


def _values(name: str, given: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := tuple(given)):
        raise Error(f"The parameter {name!r} needs a list of values, not {given!r}.")
    return values
