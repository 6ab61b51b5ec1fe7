"""The limit of a kernel on the CPU, and what to try: from its rates, its hot loops and experiments."""

import re
from collections.abc import Iterator

from kerndyno.display.text import count, format_share, format_time, times
from kerndyno.explaining.facts import NEAR, Facts, HotLoop, Limit, LoopCode
from kerndyno.explaining.verdict import (
    NextStep,
    Verdict,
    at_ceiling_steps,
    batch_step,
    fewer_bytes_step,
    limit_of_level,
    near_ceiling,
)

# A run this short is mostly the call, from C and from Python.
_CALL_S = {"native": 3e-8, "python": 2e-6}
# Threads that wait in a longer run than this wait for each other, and not to be started.
_FORK_S = 1e-4
# An experiment that changes the time by the first factor shows a cause. One that stays within the second rules it out.
SHOWS, RULES_OUT = 1.5, 1.25
# Levels of the cache that are next to each other differ by less than the first.
_DATA_SHOWS = 1.35
_MOSTLY, _STARVED = 0.5, 0.25
# Threads that gain this share of their number do not wait for each other much.
_SCALES = 0.6
_THREAD_LIBRARY = re.compile(r"lib(gomp|i?omp)")
_MATH_LIBRARY = re.compile(r"libm(vec)?[.-]")
_NO_CODE = LoopCode(0, 0.0, 0.0, 0.0)


def verdict(facts: Facts) -> Verdict:
    """The first rule that holds. Waits that the code proves come before the experiments, which only find the data."""
    if _is_starved(facts):
        busy = f"Other programs kept one of its threads from a core for {format_share(facts.starved)} of the time."
        return near_ceiling(facts) or Verdict("unknown", f"{busy} Ask again on a quiet machine.")
    unknown = Verdict("unknown", "It is near no ceiling, and neither its code nor the experiments show a cause.")
    return _launch(facts) or near_ceiling(facts) or _waiting(facts) or _data(facts) or _core(facts) or unknown


def is_in_order(facts: Facts) -> bool:
    """Whether its hottest loop, if one is known, does the same for each value, and goes from each to the next."""
    code = _hottest(facts)[1]
    return not (code.is_strided or code.is_indirect or code.chases_pointers or code.branches_on_data)


def _is_starved(facts: Facts) -> bool:
    """The others then wait for that thread, whatever the kernel does. Short runs fit between the interruptions."""
    is_proved = _hottest(facts)[1].has_atomics or _hottest(facts)[1].chases_pointers
    return facts.threads > 1 and facts.starved >= _STARVED and facts.time_s > _FORK_S and not is_proved


def _scales(facts: Facts) -> bool:
    return (facts.experiments.one_thread or 0) >= _SCALES * facts.threads


def _waits_for_threads(facts: Facts) -> float:
    """The share of the time, if that is most of it. Only one thread is sampled, so the experiment has the last word."""
    share = _share_in(facts, _THREAD_LIBRARY)
    return share if share >= _MOSTLY and not _scales(facts) else 0.0


def _launch(facts: Facts) -> Verdict | None:
    if facts.time_s <= _CALL_S.get(facts.trial.timer or "", 0):
        return Verdict("launch", f"A run takes {format_time(facts.time_s)}, which is little more than a call.")
    tried = facts.experiments
    if facts.time_s > _FORK_S:
        return None
    if tried.one_thread and tried.one_thread <= 1 / SHOWS and not _hottest(facts)[1].has_atomics:
        return Verdict(
            "launch", f"Starting its threads costs more than they gain: one takes {tried.one_thread:.0%} as long."
        )
    if share := _waits_for_threads(facts):
        return Verdict("launch", f"Starting and joining its threads takes {format_share(share)} of the time.")
    if tried.smaller and tried.smaller_work <= 0.25 and tried.smaller * tried.smaller_work >= 0.7 and not facts.loops:
        share = tried.smaller * tried.smaller_work
        return Verdict("launch", f"With {format_share(tried.smaller_work)} of the work it takes {share:.0%} as long.")
    return None


def _waiting(facts: Facts) -> Verdict | None:
    loop, code = _hottest(facts)
    if loop and code.chases_pointers:
        return Verdict("latency", f"In the loop at {loop.place}, each load needs the one before it for its address.")
    if loop and _mispredicts(facts):
        faster = times(1 / (facts.experiments.smaller or 1))
        return Verdict(
            "latency",
            f"The loop at {loop.place} branches on data that it reads in order. It goes {faster} as fast at "
            f"{facts.experiments.smaller_case}, where the processor can learn the branches.",
        )
    if loop and code.has_atomics:
        return Verdict("latency", f"The loop at {loop.place} waits for an atomic update in every iteration.")
    if share := _waits_for_threads(facts):
        return Verdict("latency", f"It waits for other threads for {format_share(share)} of the time.")
    return None


def _mispredicts(facts: Facts) -> bool:
    """Data that is read in order is prefetched, so at a low rate it cannot be why a small case is faster."""
    code, smaller = _hottest(facts)[1], facts.experiments.smaller
    is_slow_in_order = not (code.is_strided or code.is_indirect) and facts.moved and facts.moved.share < NEAR / 4
    return bool(code.branches_on_data and is_slow_in_order and smaller and 1 / smaller >= SHOWS)


def _data(facts: Facts) -> Verdict | None:
    (loop, code), tried = _hottest(facts), facts.experiments
    if facts.trial.cache == "cold" and (tried.cold or 0) >= SHOWS:
        return Verdict(
            "memory", f"Its data comes from memory. From a warm cache it goes {times(tried.cold or 0)} as fast."
        )
    if tried.smaller and 1 / tried.smaller >= _DATA_SHOWS and tried.smaller_level != facts.level:
        return Verdict(
            limit_of_level(facts.level),
            f"Its data comes from {facts.level}. At {tried.smaller_case}, which fits {tried.smaller_level}, the same "
            f"work goes {times(1 / tried.smaller)} as fast.",
        )
    # A stride can be as slow in a small case, where it maps every access to the same few sets of the cache.
    if loop and code.is_strided and facts.level != "L1" and not (code.is_chained and _is_not_the_data(facts)):
        return Verdict(
            limit_of_level(facts.level),
            f"Its data comes from {facts.level}, and the loop at {loop.place} uses {format_share(code.line_use)} of "
            "each cache line that it touches.",
        )
    return None


def _is_not_the_data(facts: Facts) -> str:
    """Why the kernel does not wait for its data, if that can be shown."""
    tried = facts.experiments
    if facts.level == "L1":
        return "Its data fits L1."
    # A small case that is much slower shows only its fixed costs.
    if tried.smaller and 1 / RULES_OUT < tried.smaller < SHOWS:
        return (
            f"The same work goes {times(1 / tried.smaller)} as fast at {tried.smaller_case}, in {tried.smaller_level}."
        )
    if tried.cold and tried.cold < RULES_OUT:
        return f"From a cold cache it takes only {times(tried.cold)} as long."
    return ""


def _core(facts: Facts) -> Verdict | None:
    (loop, code), shown = _hottest(facts), _is_not_the_data(facts)
    if (share := _share_in(facts, _MATH_LIBRARY)) >= _MOSTLY:
        return Verdict("compute", f"It spends {format_share(share)} of its time in the math library.")
    if not shown:
        return None
    if not loop or not loop.code:
        # With no code to read, only the strongest of the experiments will do.
        is_flat = facts.experiments.smaller and 1 / RULES_OUT < facts.experiments.smaller < RULES_OUT
        return Verdict("compute", f"The time goes into the core's own work. {shown}") if is_flat else None
    if code.is_chained:
        return Verdict("latency", f"In the loop at {loop.place}, each iteration needs the result of the last. {shown}")
    kind = "one value at a time" if loop.is_vectorised is False else "on vectors"
    return Verdict("compute", f"The loop at {loop.place} works {kind}, and its instructions set the pace. {shown}")


def steps(facts: Facts, limit: Limit) -> Iterator[NextStep]:
    """The most promising first."""
    if limit == "launch":
        if facts.threads > 1:
            yield NextStep("one_thread", f"Use one thread for a run as short as {format_time(facts.time_s)}.")
        yield batch_step(facts)
        return
    at_ceiling = list(at_ceiling_steps(facts, limit))
    if _is_starved(facts) and not at_ceiling:
        return
    if not at_ceiling:
        yield from _steps_for_data(facts) if limit in ("memory", "cache") else _steps_for_core(facts, limit)
    yield from at_ceiling
    cores, scaling = facts.device.limits["threads"], facts.experiments.one_thread
    if facts.threads == 1 < cores and facts.time_s > _FORK_S and not _hottest(facts)[1].chases_pointers:
        yield NextStep("threads", f"Share the work among threads: it uses 1 of {cores} cores.")
    elif (scaling or _waits_for_threads(facts)) and not _scales(facts) and limit not in ("memory", "cache"):
        figure = f"they wait for {format_share(_waits_for_threads(facts))} of the time"
        figure = f"{facts.threads} threads are only {times(scaling)} as fast as one" if scaling else figure
        advice = "Look for uneven shares of work, and for threads that write to one cache line"
        yield NextStep("scaling", f"{advice}: {figure}.")


def _contiguous_step(loop: HotLoop, code: LoopCode) -> NextStep:
    return NextStep(
        "contiguous",
        f"Make the loop at {loop.place} step through contiguous memory, by swapping loops, working in tiles or "
        f"changing the layout: its stride uses {format_share(code.line_use)} of each cache line.",
    )


def _steps_for_data(facts: Facts) -> Iterator[NextStep]:
    (loop, code), tried = _hottest(facts), facts.experiments
    if loop and code.is_strided:
        yield _contiguous_step(loop, code)
    elif loop and code.is_indirect:
        yield NextStep(
            "locality",
            f"Sort the indices or prefetch ahead: the loop at {loop.place} loads the addresses that it uses.",
        )
    elif facts.moved and facts.moved.share >= NEAR / 2:  # so it cannot be reading its data several times
        yield fewer_bytes_step(facts.moved)
    elif tried.smaller:
        yield NextStep(
            "tile",
            f"Work in tiles that fit {tried.smaller_level}, and finish with each before the next: work on data that "
            f"fits there goes {times(1 / tried.smaller)} as fast.",
        )


def _steps_for_core(facts: Facts, limit: Limit) -> Iterator[NextStep]:
    if (share := _share_in(facts, _MATH_LIBRARY)) >= 0.25:
        yield NextStep(
            "vector_math",
            "Let the compiler call vector versions of the math functions, with -ffast-math, or use a polynomial: they "
            f"take {format_share(share)} of the time.",
        )
    for loop in facts.loops:
        code, at = loop.code or _NO_CODE, f"the loop at {loop.place}"
        if _waits_for_threads(facts) and not code.has_atomics:
            continue
        if code.chases_pointers:
            yield NextStep(
                "overlap_loads",
                f"Follow several chains at once, or store the data in the order of its use: {at} has one load in "
                "flight at a time.",
            )
        elif code.has_atomics:
            yield NextStep("fewer_atomics", f"Give each thread its own totals, and merge them after {at}.")
        elif code.branches_on_data and _mispredicts(facts):
            yield NextStep("no_branches", f"Replace the branches of {at} with selects or arithmetic.")
        elif code.is_chained:
            is_scalar_sum = code.chain_is_float and not loop.is_vectorised
            allow = " For a sum, `#pragma omp simd reduction` or -ffast-math lets the compiler vectorise it."
            yield NextStep(
                "independent_chains",
                f"Keep several independent results in {at}: an iteration waits about {code.chain_cycles:.0f} cycles "
                f"for the last, and could be issued in {max(code.issue_cycles, 1):.0f}.{allow * is_scalar_sum}",
            )
        elif loop.is_vectorised is False and share < 0.25 and not code.is_indirect:
            advice = f"Vectorise {at}, which takes {format_share(loop.time_share)} of the time. {_remedy(loop)}"
            yield NextStep("vectorise", advice.strip())
        elif loop.code and not (code.divides or code.is_strided) and limit == "compute":
            each = count(code.instructions, "instruction")
            yield NextStep("less_arithmetic", f"Do less in {at}, or do it in a narrower type: an iteration has {each}.")
        if code.is_strided and facts.level != "L1":
            yield _contiguous_step(loop, code)
        if code.divides:
            yield NextStep("fewer_divisions", f"Multiply by a reciprocal where {at} divides or takes a root.")


def _remedy(loop: HotLoop) -> str:
    remedies = {
        r"control flow|number of (loop )?iterations|early exit": "Replace its branches and early exits with selects.",
        r"clobbers memory|call": "Inline or hoist its calls. For sqrt, add -fno-math-errno.",
        r"alias|dependen|array bounds": "If its arrays do not overlap, mark the pointers `restrict`.",
        r"data-type": "Avoid types that the processor has no vectors of, such as _Float16.",
        r"reorder|reduction": "`#pragma omp simd reduction` lets the compiler reorder a sum.",
    }
    reason = loop.reason or "control flow" * bool(loop.code and loop.code.branches_on_data)
    found = (text for pattern, text in remedies.items() if re.search(pattern, reason))
    return next(found, "" if loop.reason else "Check that no option or pragma turns the vectoriser off.")


def _hottest(facts: Facts) -> tuple[HotLoop | None, LoopCode]:
    """Only one that takes much of the time can speak for the kernel."""
    loop = next((loop for loop in facts.loops if loop.time_share >= 0.3), None)
    return loop, (loop and loop.code) or _NO_CODE


def _share_in(facts: Facts, library: re.Pattern[str]) -> float:
    return sum(share for name, share in facts.calls.items() if library.search(name))
