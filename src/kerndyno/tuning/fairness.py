"""Before the finals of a shared search: no config may miss them because of the stand that it happened to get."""

import math
import re
from collections.abc import Callable, Container, Iterator, Sequence

from kerndyno.tuning.crew import NOWHERE
from kerndyno.tuning.field import Field
from kerndyno.tuning.keys import digest
from kerndyno.tuning.ledger import Candidate

# How far two stands may read apart before a note says so.
_HOST_APART, _DEVICE_APART = 1.5, 1.1
_ALIKE, _MOST_READINGS = 1.05, 3


def confirm_failures(field: Field, lead: str) -> None:
    """A kind of failure that the lead has not met may be a worker's own, such as an older compiler's.

    Such configs are tried on the lead, until one fails there in the same way. A wrong answer, a crash or a hang
    stands wherever it was seen: a race shows only now and then.
    """
    if not any(_suspects(field, lambda stand: stand not in (lead, NOWHERE))):
        return
    confirmed, cleared = {*map(_kind, _suspects(field, lambda stand: stand == lead))}, dict[str, list[str]]()
    for candidate in _suspects(field, lambda stand: stand not in (lead, NOWHERE)):
        stand, outcome = candidate.stand, candidate.outcome
        if _kind(candidate) not in confirmed:
            field.settle(candidate, next(field.screen(candidate)))
            if candidate.outcome.measurement:
                cleared.setdefault(stand, []).append(f"{outcome.status}: {outcome.message.strip()}")
            else:
                confirmed.add(_kind(candidate))
    for stand, causes in cleared.items():
        field.notes.append(
            f"{field.data.label}: {len(causes)} of the configs failed on {stand} and passed on {lead}, where they were "
            f"tried again. Check {stand}. The first was {' '.join(causes[0].splitlines()[:2])}"
        )


def _suspects(field: Field, is_among: Callable[[str], bool]) -> Iterator[Candidate]:
    """Those stands' failures that may be a worker's own."""
    for one in field.ledger.standings():
        if is_among(one.stand) and one.status not in ("ok", "pruned"):
            candidate = field.ledger[one.identity]
            if one.status in ("compile_error", "unsupported", "invalid") or not candidate.outcome.lasting:
                yield candidate


def _kind(candidate: Candidate) -> tuple[str, str]:
    """Without the numbers, which differ from config to config."""
    return candidate.outcome.status, re.sub(r"-?\d[\d.,e+-]*", "", candidate.outcome.message)


def calibrate(field: Field, lead: str) -> None:
    """Time each other stand's best on the lead. The ratio then stands for all that this stand measured."""
    scales: dict[str, float] = {}
    while bests := _best_of_each_stand(field, but={lead, *scales}):
        keys = {best: digest(field.context, "scale", lead, best.identity, best.time_s) for best in bests}
        for best, scale in _ratios(field, [best for best in bests if not field.station.recall(keys[best])]).items():
            field.station.remember(keys[best], "scale", {"scale": scale})
        for best in bests:
            if record := field.station.recall(keys[best]):
                scales[best.stand] = record["scale"]
    field.set_scales(scales)
    apart = _HOST_APART if field.station.device.is_host else _DEVICE_APART
    field.notes += [
        f"{stand} read {'faster' if scale > 1 else 'slower'} than {lead}, which held the finals. That was allowed for "
        "in choosing the finalists, but the other times stand as each device measured them."
        for stand, scale in scales.items()
        if not 1 / apart < scale < apart
    ]


def _ratios(field: Field, bests: Sequence[Candidate]) -> dict[Candidate, float]:
    """Each one's time on the lead over its own. One that fails there is settled, and has none.

    A single disturbed reading would keep all of a stand's configs from the finals, so a difference is read again.
    """
    ratios: dict[Candidate, float] = {}
    for _ in range(_MOST_READINGS):
        for best, outcome in zip(bests, field.screen(*bests), strict=True):
            if outcome.measurement and best.outcome.measurement:
                ratio = field.reading_s(outcome.measurement) / field.reading_s(best.outcome.measurement)
                ratios[best] = min(ratio, ratios.get(best, math.inf))
            else:
                field.settle(best, outcome)
                ratios.pop(best, None)
        bests = [best for best, ratio in ratios.items() if not 1 / _ALIKE < ratio < _ALIKE]
    return ratios


def _best_of_each_stand(field: Field, but: Container[str]) -> list[Candidate]:
    bests: dict[str, str] = {}
    for one in field.ledger.standings():
        if one.stand not in but and one.time_s < math.inf:
            bests.setdefault(one.stand, one.identity)
    return [field.ledger[identity] for identity in bests.values()]
