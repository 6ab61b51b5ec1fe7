"""A kernel's `reference`, run on copies of the call's arguments."""

from collections.abc import Mapping
from typing import Any

import torch

from kerndyno.autotuning.call import Call
from kerndyno.autotuning.messages import Answer
from kerndyno.autotuning.snapshot import Snapshot
from kerndyno.spec.callbacks import Callback
from kerndyno.spec.errors import Error, suggest
from kerndyno.spec.frameworks import to_numpy


def answers_of(reference: Callback, call: Call, snapshot: Snapshot) -> list[Answer]:
    """It gets a descriptor's tensor in its place. It may return its results, or write them into what it is given."""
    bases = {
        name: value if torch.is_tensor(value) else getattr(value, "base", None) for name, value in call.given.items()
    }
    tensors: dict[str, Any] = {name: base for name, base in bases.items() if torch.is_tensor(base)}
    with torch.inference_mode(False), torch.no_grad():
        copies = {name: one.clone() for name, one in tensors.items() if reference.takes_rest or name in reference.names}
        versions = {name: copy._version for name, copy in copies.items()}
        given = reference(call.given | copies, call.given if reference.takes_rest else ())
    if given is None:
        given = {name: copy for name, copy in copies.items() if copy._version != versions[name]}
    if not torch.is_tensor(given) and not (isinstance(given, Mapping) and given):
        raise Error(f"{reference.role} gave no result. Return a tensor, or a dict of them by argument name.")

    def answer(names: list[str], value: Any) -> Answer:
        if not torch.is_tensor(value) or not (
            fitting := [tensors[n] for n in names if tensors[n].shape == value.shape]
        ):
            shapes = ", ".join(f"{name} is {tuple(tensors[name].shape)}" for name in names)
            raise Error(f"{reference.role} must give a tensor in its output's shape: {shapes}.")
        return Answer({snapshot.views[id(one)]: to_numpy(value.to(one.dtype)) for one in fitting})

    if torch.is_tensor(given):
        return [answer([*tensors], given)]
    if unknown := [name for name in given if name not in tensors]:
        raise Error(f"{reference.role} gives {unknown[0]!r}, which is no tensor. {suggest(str(unknown[0]), tensors)}")
    return [answer([name], value) for name, value in given.items()]
