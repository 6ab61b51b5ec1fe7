"""Times finalists in turn, so that drift hits all alike, until their order is clear or the noise proves too high."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from kerndyno.execute.messages import RunOptions
from kerndyno.measuring import statistics
from kerndyno.measuring.rounds import Rounds, runs_in_turn, turn_timing
from kerndyno.measuring.timing import Measurement, Timing, pooled
from kerndyno.study.candidates import Candidate
from kerndyno.study.study import Study

_HOST_MAX_S, _DEVICE_MAX_S = 0.5, 0.25
_ROUND_S, _MOST_RUNS_PER_ROUND = 2e-3, 15
_FEWEST_TO_JUDGE, _LEAST_ROUNDS, _MOST_ROUNDS = 3, 6, 40
# A few short rounds can all fall within one burst of another program, so on the host they span this much of the cap.
_HOST_SPAN = 0.2
# Finals that are in doubt go on for this many times their usual time and rounds, or for fewer rounds if those are long.
_PATIENCE, _LONG_ROUNDS, _LONG_S = 5, 12, 5.0
# The noise that ends the finals, that they can bear once patience runs out, and that will do where no rival is near.
_WANTED_NOISE, _BEARABLE_NOISE, _UNRIVALLED_NOISE = 0.25, 0.4, 0.5
# Two estimates of one ratio disagree from this factor on. Past the second, how far a loser lost does not matter.
_DISAGREEMENT, _FAR_BEHIND = 1.4, 2.0
# Threads that lose one of two cores take twice as long.
_HELD_BACK = 1.9
# Neither drift nor waking a thread makes a run this much longer than another.
_STALL_FACTOR, _STALL_S = 3.0, 0.3e-3
_OUTPACED = 1.05


class Finals(NamedTuple):
    """Each finalist's pooled rounds, and the noise of identical code."""

    measurements: dict[Candidate, Measurement]
    noise: float | None
    conclusive: bool = True


def time_in_turn(study: Study, finalists: Sequence[Candidate]) -> Finals | None:
    """None if a finalist failed, which is then settled."""
    timing = study.timing
    timing = replace(timing, max_s=timing.max_s or (_HOST_MAX_S if study.device.is_host else _DEVICE_MAX_S))
    first, *others = finalists
    if timing.runs is None:
        return _until_clear(_Rounds(study, timing, finalists))
    if not others and first.evaluator == study.pool.primary.name and first.outcome.measurement:
        return Finals({first: first.outcome.measurement}, None)
    return _fixed_runs(study, timing, finalists, min(timing.runs, _LEAST_ROUNDS))


def round_options(study: Study, timing: Timing, candidate: Candidate, number: int = 0) -> RunOptions:
    """A fixed number of runs is shared out over the rounds."""
    policy = turn_timing(timing, runs_in_turn(candidate.time_s, _ROUND_S, _MOST_RUNS_PER_ROUND))
    if timing.runs is not None:
        policy = replace(policy, runs=len(range(number, timing.runs, _LEAST_ROUNDS)))
    return study.options(policy, checks=("poison_after",) if _would_poison_sway(study, policy, candidate) else ())


def _would_poison_sway(study: Study, policy: Timing, candidate: Candidate) -> bool:
    """On the host it leaves dirty lines in the cache, and the next run pays for them. A median of three hides that run.

    Poisoning afterwards takes a run more, which must fit the time limit.
    """
    spare = candidate.time_s < study.settings.timeout_s / 20
    return study.device.is_host and policy.cache == "warm" and (policy.runs or 0) < 3 and spare and policy.warmup != 0


def _time_round(study: Study, timing: Timing, turns: Sequence[Candidate], number: int) -> Iterator[Measurement | None]:
    """As a method it would make a cycle, which would keep the case's memory until the next garbage collection."""
    study.report("Finals of", number, None)
    outcomes = study.run_all([(c.spec, round_options(study, timing, c, number)) for c in turns])
    for candidate, outcome in zip(turns, outcomes, strict=True):
        if not outcome.measurement:
            study.settle(candidate, outcome)
        yield outcome.measurement


class _Rounds(Rounds[Candidate]):
    def __init__(self, study: Study, timing: Timing, finalists: Sequence[Candidate]) -> None:
        super().__init__(finalists, partial(_time_round, study, timing), random.Random(study.settings.seed))
        self.study, self.timing = study, timing

    def standings(self, racing: Sequence[Candidate]) -> "_Standings":
        """By all the rounds. If those leave a doubt, by the calm ones, once there are enough."""
        whole = _Standings(self, {c: list(own.values()) for c, own in self.taken.items()}, racing)
        if self.timing.runs or whole.is_clear(_WANTED_NOISE):
            return whole
        times_s = [{number: measured.time_s for number, measured in own.items()} for own in self.taken.values()]
        calm = dict(zip(self.taken, statistics.calm_rounds(times_s), strict=True))
        if statistics.median([len(calm[candidate]) for candidate in racing]) < _LEAST_ROUNDS:
            return whole
        kept = {c: [own[n] for n in (calm[c] if len(calm[c]) > 1 else own)] for c, own in self.taken.items()}
        return _Standings(self, kept, racing)


class _Standings:
    """What the `counted` rounds say. Those that are `racing` have not been outpaced."""

    def __init__(
        self, rounds: _Rounds, counted: Mapping[Candidate, Sequence[Measurement]], racing: Sequence[Candidate]
    ) -> None:
        self._rounds, self._counted, self.racing = rounds, counted, racing
        self._pooled = {c: pooled(own, "") for c, own in counted.items()}
        self._times_s = {c: [m.time_s for m in own] for c, own in counted.items()}
        self._rivals = [c for c in counted if c.spec.baseline_group is None]
        self._leader = min(self._rivals or counted, key=lambda c: self._pooled[c].time_s)
        # A mean is asked for so that slow runs count.
        self._ignores_stalls = rounds.timing.statistic != "mean"

    @cached_property
    def noise(self) -> float | None:
        """One that has just come back has too few rounds to speak for the others, unless it leads."""
        most = max(map(len, self._times_s.values()))
        steady = [c for c in self.racing if len(self._times_s[c]) >= most / 2]
        times_s = [self._times_s[c] for c in dict.fromkeys([self._leader, *steady])]
        return statistics.noise(statistics.without_stalls(times_s) if self._ignores_stalls else times_s)

    @property
    def is_precise(self) -> bool:
        return all(map(self._is_tight, self.racing)) and (self.noise or 0.0) <= 2 * self._rounds.timing.precision

    def is_clear(self, noise: float) -> bool:
        if not self._rounds.study.scorer.depends_on_time:
            return True
        margin = min((self._ratio(c) - 1 for c in self._rivals if c is not self._leader), default=math.inf)
        is_quiet = (self.noise or 0.0) <= max(noise, min(margin / 2, _UNRIVALLED_NOISE))
        return is_quiet and not any(map(self._is_disputed, self._rivals))

    def narrowed(self) -> "_Standings":
        """Out go those whose quiet rounds are behind the leader by more than the noise and a twentieth.

        One that is out comes back if the leader falls back to it, so none wins or ties on a few early rounds.
        """
        if not self._rounds.study.scorer.is_least_time:
            return self
        limit_s = statistics.median(self._times_s[self._leader]) * max(_OUTPACED, 1 + (self.noise or 0.0))
        racing = [
            c
            for c in self._counted
            if c not in self._rivals
            or (c in self.racing and self._quiet_s(c) <= limit_s)
            or statistics.is_tie(self._ratio(c), 1.0, self.noise)
            or self._is_disputed(c)
        ]
        return self if racing == self.racing else _Standings(self._rounds, self._counted, racing)

    def finals(self, reason: str) -> Finals:
        def ending(candidate: Candidate) -> str:
            return reason if candidate in self.racing else "converged" if self._is_tight(candidate) else "outpaced"

        return Finals({c: replace(own, stop_reason=ending(c)) for c, own in self._pooled.items()}, self.noise)

    def inconclusive(self) -> Finals:
        """The best guess at each one's time is from its quietest rounds, unless all its samples were asked for."""

        def quietest(own: list[Measurement]) -> list[Measurement]:
            if self._rounds.timing.runs or not self._ignores_stalls:
                return own
            least_s = min(measurement.time_s for measurement in own)
            return [measurement for measurement in own if measurement.time_s <= _DISAGREEMENT * least_s]

        guesses = {c: pooled(quietest(list(own.values())), "inconclusive") for c, own in self._rounds.taken.items()}
        return Finals(guesses, self.noise, conclusive=False)

    def _ratio(self, candidate: Candidate) -> float:
        return self._pooled[candidate].time_s / self._pooled[self._leader].time_s

    def _quiet_s(self, candidate: Candidate) -> float:
        return statistics.lower_quartile(self._times_s[candidate])

    def _is_tight(self, candidate: Candidate) -> bool:
        interval = self._pooled[candidate].interval
        return interval is not None and interval <= self._rounds.timing.precision

    def _is_disputed(self, candidate: Candidate) -> bool:
        """Another program can slow a config with many threads in most of its rounds, and spare one with few."""
        signs = self._differs_when_quiet, self._is_held_back, self._is_mostly_stalled
        return self._ignores_stalls and any(sign(candidate) for sign in signs)

    def _differs_when_quiet(self, candidate: Candidate) -> bool:
        in_quiet = self._quiet_s(candidate) / self._quiet_s(self._leader)
        apart = min(self._ratio(candidate), _FAR_BEHIND) / min(in_quiet, _FAR_BEHIND)
        return not 1 / _DISAGREEMENT < apart < _DISAGREEMENT

    def _is_held_back(self, candidate: Candidate) -> bool:
        """It kept up with the leader in the search, and has lost far more speed than the leader since."""
        search_s, leader_s = self._rounds.study.search_s, self._quiet_s(self._leader)
        expected_s = search_s(candidate) * max(1.0, leader_s / search_s(self._leader))
        return expected_s < _OUTPACED * leader_s and self._quiet_s(candidate) > _HELD_BACK * expected_s

    def _is_mostly_stalled(self, candidate: Candidate) -> bool:
        """Its fastest twentieth of samples, or its best in the search, is near the leader, and far below its median."""
        own, searched = self._pooled[candidate], candidate.outcome.measurement
        fast_s = sorted(own.samples_s)[len(own.samples_s) // 20]
        if searched:
            fast_s = min(fast_s, searched.min_s * self._rounds.study.scale(candidate.evaluator))
        is_near = fast_s < _FAR_BEHIND * self._pooled[self._leader].time_s
        return is_near and own.time_s > _STALL_FACTOR * fast_s + _STALL_S


def _until_clear(rounds: _Rounds) -> Finals | None:
    racing, max_s, start = list(rounds.taken), rounds.timing.max_s or 0.0, time.perf_counter()
    span_s = _HOST_SPAN * max_s * rounds.study.device.is_host
    while rounds.take(racing):
        elapsed_s = time.perf_counter() - start
        if rounds.count < _FEWEST_TO_JUDGE or (elapsed_s < span_s and rounds.count < _MOST_ROUNDS):
            continue
        standings = rounds.standings(racing).narrowed()
        racing = list(standings.racing)
        is_slow = min(rounds.taken[candidate][0].time_s for candidate in racing) > 0.1
        least = _FEWEST_TO_JUDGE if is_slow else _LEAST_ROUNDS
        if not standings.is_clear(_WANTED_NOISE):
            enough = _LONG_ROUNDS if elapsed_s >= _LONG_S else _PATIENCE * least
            if rounds.count >= enough and elapsed_s >= _PATIENCE * max_s:
                return standings.finals("time_cap") if standings.is_clear(_BEARABLE_NOISE) else standings.inconclusive()
        elif rounds.count >= _LEAST_ROUNDS and standings.is_precise:
            return standings.finals("converged")
        elif rounds.count >= least and elapsed_s > max_s:
            return standings.finals("time_cap")
        elif rounds.count >= _MOST_ROUNDS:
            return standings.finals("sample_cap")
    return None


def _fixed_runs(study: Study, timing: Timing, finalists: Sequence[Candidate], count: int) -> Finals | None:
    """More samples than were asked for cannot be kept, so rounds that are in doubt are all taken anew."""
    for _ in range(_PATIENCE):
        rounds = _Rounds(study, timing, finalists)
        for _ in range(count):
            if not rounds.take(finalists):
                return None
        standings = rounds.standings(finalists)
        if count < _FEWEST_TO_JUDGE or standings.is_clear(_BEARABLE_NOISE):
            return standings.finals("runs")
    return standings.inconclusive()
