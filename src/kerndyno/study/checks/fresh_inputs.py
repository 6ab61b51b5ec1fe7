"""Finds a finalist that remembers its answer or where its buffers were, or that skips its work while it is timed."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from kerndyno.execute.case_data import CaseFacts
from kerndyno.execute.messages import Outcome, RunOptions, TrialSpec
from kerndyno.measuring.rounds import runs_in_turn, turn_timing
from kerndyno.measuring.timing import Measurement
from kerndyno.study.candidates import Candidate
from kerndyno.study.study import Study

# A first run that is slower than the second by such a factor and such a time may have done work that the second did
# not. On the host, waking threads also takes a while.
_DEVICE_SIGNS, _HOST_SIGNS = [(3, 10e-6)], [(3, 1e-3), (5, 100e-6)]
# A busy machine gives that sign in up to a quarter of the tries. So those with it must lead the others by this many.
_LEAD = 7
# A series of timed runs is about as long as a turn of the finals. A winner gets further ones for so long.
_SERIES_S, _FEWEST_RUNS, _MOST_RUNS, _WINNER_S = 2e-3, 2, 15, 0.05

# Fresh inputs for the case, and a function that plans a config anew for them (None where `where` forbids it).
Fresh = Callable[[], tuple[CaseFacts, Callable[[TrialSpec], TrialSpec | None]]]


def check(study: Study, finalists: Mapping[Candidate, Measurement], fresh: Fresh) -> bool:
    """Each finalist stays loaded from the usual inputs to fresh ones, at the same addresses and then at others."""
    data, replan = fresh()
    unseen = [(candidate, spec) for candidate in finalists if (spec := replan(candidate.spec))]
    on_fresh = f"On fresh inputs (data_seed={data.seed})"
    once, moved = study.options(keep_loaded=True), study.options(checks=("first_run", "moved"))
    twice = replace(once, checks=("first_run", "second_run"))
    winners = study.winners(finalists)
    stages = [
        (study.data, "", [(c, c.spec, twice) for c in finalists]),
        (
            data,
            f"{on_fresh}: ",
            [(c, p, _on_unseen(study, c, p, c in winners) if p.binary else once) for c, p in unseen],
        ),
        (data, f"{on_fresh} at other addresses: ", [(c, p, moved) for c, p in unseen]),
    ]
    primary = study.pool.primary
    passed, generation, suspects = True, primary.generation, []
    for inputs, preface, checks in stages:
        jobs = {candidate: (spec, options) for candidate, spec, options in checks if candidate.outcome.status == "ok"}
        for candidate, outcome in zip(jobs, study.run_each(list(jobs.values()), inputs), strict=True):
            if outcome.status != "ok":
                study.settle(candidate, replace(outcome, message=preface + outcome.message))
                passed = False
                if primary.generation != generation:  # the others are no longer loaded
                    return False
            elif _was_slow_at_first(study, outcome):
                suspects.append(candidate)
    return all([passed, *(_clear_of_remembering(study, c, fresh) for c in suspects if c.outcome.status == "ok")])


def _on_unseen(study: Study, candidate: Candidate, spec: TrialSpec, is_winner: bool = False) -> RunOptions:
    """For a function. Its inputs can change between two calls only if its scalars stay as they are."""
    options = study.options(checks=("first_run", "first_timed"), keep_loaded=True)
    usual, fresh = candidate.spec.job.function, spec.job.function
    if not usual or not fresh or repr(usual.scalars) != repr(fresh.scalars):
        return options
    if candidate.time_s > study.settings.timeout_s / 20:  # the series would not fit the time limit
        return options
    runs = max(_FEWEST_RUNS, runs_in_turn(candidate.time_s, _SERIES_S, _MOST_RUNS))
    timing = turn_timing(replace(study.timing, warmup=None), runs)
    return replace(options, switched=timing, repeat_s=_WINNER_S * is_winner)


def _was_slow_at_first(study: Study, outcome: Outcome) -> bool:
    first_s, second_s = outcome.first_and_second_s or (0, 0)
    signs = _HOST_SIGNS if study.device.is_host else _DEVICE_SIGNS
    return any(first_s > factor * second_s and first_s - second_s > gap_s for factor, gap_s in signs)


def _clear_of_remembering(study: Study, candidate: Candidate, fresh: Fresh) -> bool:
    """A function that files its answers by their inputs' values is always right, but quick only on what it has seen."""
    lead = 1
    while 0 < lead < _LEAD:
        data, replan = fresh()
        spec = replan(candidate.spec)
        outcome = spec and study.run(spec, _on_unseen(study, candidate, spec), data)
        if not outcome or not outcome.first_and_second_s:
            return True
        lead += 1 if _was_slow_at_first(study, outcome) else -1
        first_s, second_s = outcome.first_and_second_s
    if not lead:
        return True
    ratio = first_s / second_s
    message = f"It remembers its answer: on inputs that it has not seen, it takes {ratio:,.0f} times as long."
    study.settle(candidate, Outcome("wrong", message))
    return False
