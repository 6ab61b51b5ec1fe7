"""Finds what a task's own check would pass, by trying it on outputs that take no look at the inputs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kerndyno.display.text import listing
from kerndyno.judging import tensors

# An output may be this many times as far off as the reference itself is, and still count as right.
ERROR_FACTOR = 10
BLIND = "Its outputs would pass the task's check for other inputs too, so they are no answer to these."

Outputs = Mapping[str, Any]


@dataclass(frozen=True)
class Weaknesses:
    """Each with the guess that showed it.

    A `loose` output has too wide a tolerance, so it must be close to the reference's as well. A `blind` group of
    outputs has a check of properties that some wrong values slip through. That may allow several right answers, so the
    group must instead fail the check for other inputs. An `unmoved` output is as good as the same for other inputs.
    """

    loose: dict[str, str] = field(default_factory=dict)
    blind: dict[tuple[str, ...], str] = field(default_factory=dict)
    unmoved: list[str] = field(default_factory=list)

    @property
    def first(self) -> str | None:
        return next(iter([*self.loose.values(), *self.blind.values()]), None)

    def notes(self, has_several_outputs: bool) -> Iterator[str]:
        weak = "The task is weak: its own check would pass"
        for guess in dict.fromkeys(self.loose.values()):
            place = f" for {listing(name for name, own in self.loose.items() if own == guess)}" * has_several_outputs
            yield f"{weak} {guess}{place}. A stricter check was used too."
        if blind := next(iter(self.blind.values()), None):
            yield f"{weak} {blind}. An answer is refused if its outputs would pass for other inputs too."


@dataclass(frozen=True)
class RightOutputs:
    """The reference's, with the distance of each from float64, where that is known."""

    values: Outputs
    noise: Mapping[str, float]

    def are_like(self, name: str, value: Any) -> bool:
        return tensors.distance(value, self.values[name]) <= ERROR_FACTOR * self.noise.get(name, 0)


def find(right: RightOutputs, other: Outputs, passes: Callable[[Outputs], bool], by_tolerance: bool) -> Weaknesses:
    """`other` are the right outputs for other inputs. `passes` takes some outputs, and leaves the rest right."""
    found, names = Weaknesses(), tuple(name for name, one in other.items() if one.numel())
    together = [names] if len(names) > 1 and not by_tolerance else []
    for group in [*((name,) for name in names), *together]:
        others = {name: other[name] for name in group}
        ignores_inputs = passes(others)
        if ignores_inputs and len(group) == 1 and right.are_like(group[0], other[group[0]]):
            found.unmoved.append(group[0])
        for what, guess in _guesses(others):
            if group in found.blind or found.loose.keys() >= {*group}:
                break
            if not (ignores_inputs if guess is others else passes(guess)):
                continue
            # Any tolerance that passes all of a guess passes one value of it among the right ones.
            if by_tolerance or ignores_inputs or passes(_one_value_of(guess, right.values)):
                wrong = (name for name in group if name not in found.loose and not right.are_like(name, guess[name]))
                found.loose.update(dict.fromkeys(wrong, what))
            else:
                found.blind[group] = what
    if found.blind and together:
        found.blind.setdefault(names, next(iter(found.blind.values())))
    return found


def _guesses(other: Outputs) -> Iterator[tuple[str, Outputs]]:
    yield "zeros", {name: one.new_zeros(one.shape) for name, one in other.items()}
    if not any(one.is_complex() for one in other.values()):
        yield "a constant", {name: one.new_full(one.shape, tensors.midpoint(one)) for name, one in other.items()}
    yield "the outputs for other inputs", other


def _one_value_of(guess: Outputs, right: Outputs) -> Outputs:
    return {name: tensors.with_one_value_of(one, right[name]) for name, one in guess.items()}
