"""Before the finals of a shared search: no config may miss them because of the stand that it happened to get."""

import math
import re
from collections.abc import Callable, Iterator

from kerndyno.tuning.crew import NOWHERE
from kerndyno.tuning.field import Field
from kerndyno.tuning.keys import digest
from kerndyno.tuning.ledger import Candidate

# How far two stands may read apart before a note says so.
_HOST_APART, _DEVICE_APART = 1.5, 1.1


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
            field.settle(candidate, field.screen(candidate.plan))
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
    for one in field.ledger.standings():
        if one.stand == lead or one.stand in scales or one.time_s == math.inf:
            continue
        candidate = field.ledger[one.identity]
        key = digest(field.context, "scale", lead, candidate.identity, candidate.time_s)
        if not (record := field.station.recall(key)):
            outcome = field.screen(candidate.plan)
            if not outcome.measurement:
                field.settle(candidate, outcome)
                continue
            field.station.remember(key, "scale", record := {"time_s": outcome.measurement.time_s})
        scales[candidate.stand] = record["time_s"] / candidate.time_s
    field.set_scales(scales)
    apart = _HOST_APART if field.station.device.is_host else _DEVICE_APART
    field.notes += [
        f"{stand} read {'faster' if scale > 1 else 'slower'} than {lead}, which held the finals. That was allowed for "
        "in choosing the finalists, but the other times stand as each device measured them."
        for stand, scale in scales.items()
        if not 1 / apart < scale < apart
    ]
