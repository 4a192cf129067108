"""Matching and advancing cases, resident and from the host, and how well the planner chooses."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tiermesh.bench.measure import Bench, Result, ratios, result, timings
from tiermesh.kernels import cases
from tiermesh.kernels.cases import (
    Advance,
    Column,
    Map,
    Match,
    Pattern,
    Planner,
    Reduce,
    Step,
    Table,
    Transition,
)
from tiermesh.kernels.runtime import Device

_STATES = 16
_RANDOM_CASES = 1 << 20


def run(bench: Bench) -> Iterator[Result]:
    rng = np.random.default_rng()

    def mask() -> int:
        return sum(1 << int(bit) for bit in rng.choice(64, 2, replace=False))

    patterns = [Pattern(mask()) for _ in range(10)]
    advance = Advance(
        [Transition(k % _STATES, int(rng.integers(_STATES)), mask(), mask()) for k in range(64)]
    )
    table = _table(rng, 200_000 if bench.quick else 100_000_000)
    yield from _from_host(bench, table, Match(patterns), advance)
    yield from _resident(bench, table, patterns, advance)
    yield _regret(bench, table, [[Match(patterns)], [advance]])


def _table(rng: np.random.Generator, count: int) -> Table:
    """A million random cases, repeated: no cache or branch predictor gains from that, and it is quick."""
    states = rng.integers(_STATES, size=_RANDOM_CASES, dtype=np.uint32)
    flags = rng.integers(2**64, size=_RANDOM_CASES, dtype=np.uint64)
    # No step here reads the ids.
    return cases.make_table(np.zeros(count, np.int64), np.resize(states, count), np.resize(flags, count))


def _first(table: Table, count: int) -> Table:
    return {name: column[:count] for name, column in table.items()}


def _plain_match(library: Any, flags: Any, patterns: Sequence[Pattern]) -> list[Any]:
    masks = [np.uint64(pattern.criteria) for pattern in patterns]
    return [library.packbits(flags & mask == mask, bitorder="little") for mask in masks]


def _plain_advance(library: Any, table: Table, advance: Advance) -> tuple[Any, Any]:
    """A look-up by state for each of the four transitions that a state has, the last first."""
    states, flags = table["state"], table["flags"]
    index = states.astype(np.intp)
    for start in reversed(range(0, len(advance.transitions), _STATES)):
        rank = advance.transitions[start : start + _STATES]
        condition = library.array([t.condition for t in rank], np.uint64)[index]
        fits = table["flags"] & condition == condition
        states = library.where(fits, library.array([t.to_state for t in rank], np.uint32)[index], states)
        setting = library.array([t.set_flags for t in rank], np.uint64)[index]
        flags = library.where(fits, table["flags"] | setting, flags)
    return states, flags


def _milliseconds(work: Callable[[], object], count: int) -> list[float]:
    return [seconds * 1e3 for seconds in timings(work, count)]


def _from_host(bench: Bench, table: Table, match: Match, advance: Advance) -> Iterator[Result]:
    planner = Planner(bench.device, preferred="vulkan" if bench.device.backend == "vulkan" else "auto")
    small, large = _first(table, 100_000), _first(table, 1_000_000)
    ours = _milliseconds(lambda: cases.run(planner, small, [match]), 4 * bench.samples)
    plain = _milliseconds(lambda: _plain_match(np, small["flags"], match.patterns), bench.samples)
    yield result("workflow.match_100k_ms", "ms", ours, plain, "NumPy")

    after = cases.run(planner, large, [advance]).table or {}
    states, flags = _plain_advance(np, large, advance)
    if not (np.array_equal(after["state"], states) and np.array_equal(after["flags"], flags)):
        raise RuntimeError("the transitions disagree with NumPy's")
    ours = _milliseconds(lambda: cases.run(planner, large, [advance]), 4 * bench.samples)
    plain = _milliseconds(lambda: _plain_advance(np, large, advance), bench.samples)
    yield result("workflow.step_1m_ms", "ms", ours, plain, "NumPy")


def _resident(bench: Bench, host: Table, patterns: Sequence[Pattern], advance: Advance) -> Iterator[Result]:
    device = bench.device
    planner = Planner(device, preferred=device.backend, fall_back=False)
    table, count = cases.make_resident(device, host), len(host["id"])
    library, name, samples = device.array_module, "NumPy", bench.samples
    # NumPy takes seconds over them all, so it is given a tenth and its time is scaled.
    plain_table = _first(host, count // 10)
    if device.backend == "cuda":
        name, samples, plain_table = "plain CuPy", 4 * bench.samples, table

    def baseline(work: Callable[[], object]) -> list[float]:
        scale = count / len(plain_table["id"])
        return [scale * ms for ms in _milliseconds(partial(_finished, device, work), bench.samples)]

    match = [Match(patterns, answers="resident")]
    ours = _milliseconds(lambda: cases.run(planner, table, match), samples)
    plain = baseline(lambda: _plain_match(library, plain_table["flags"], patterns))
    yield result("workflow.match_100m_ms", "ms", ours, plain, name)

    copies = _copy_milliseconds(device, table, samples)
    ours = _milliseconds(lambda: cases.run(planner, table, [advance]), samples)
    plain = baseline(lambda: _plain_advance(library, plain_table, advance))
    plain_ratios = [statistics.median(copies) / ms for ms in plain]
    yield result("workflow.step_bandwidth_ratio", "ratio", ratios(copies, ours), plain_ratios, name)
    device.release_memory()


def _finished(device: Device, work: Callable[[], object]) -> None:
    with device.timed() as timer, timer.launch("baseline"):
        work()


def _copy_milliseconds(device: Device, table: Table, count: int) -> list[float]:
    """The device's own time to copy the states and flags, which is all that a step must read and write."""
    times = []
    with device.timed():
        pairs = [(device.empty(len(table[n]), table[n].dtype), table[n]) for n in ("state", "flags")]
    for _ in range(count + 1):
        with device.timed() as timer:
            with timer.launch("copy"):
                for target, source in pairs:
                    device.copy(target, source)
            times.append(timer.finish()[0].device_seconds * 1e3)
    return times[1:]


def _regret(bench: Bench, table: Table, chains: list[list[Step]]) -> Result:
    """At the worst size and chain: the time with the planner's choice, over that of the best back end."""
    flags = Column("flags")
    chains = [*chains, [Map("score", (flags & 255) * 0.5 + Column("state")), Reduce("sum", Column("score"))]]
    planner = Planner(bench.device)
    backends = dict.fromkeys([bench.device.backend, "cpu"])
    # A software adapter would take many minutes over more.
    most = min(len(table["id"]), 10**5 if bench.device.is_software else 10**8)
    regrets, fixed = [], []
    for size in (10**power for power in range(2, 9)):
        for steps in chains[: 1 if bench.quick else None] if size <= most else ():
            work = partial(cases.run, planner, _first(table, size), steps)
            rounds = 1 if bench.quick else 31 if size < 10**7 else 15 if size < 10**8 else 5
            seconds = _in_turn(
                {name: partial(work, backend=name) for name in ("auto", *backends)}, rounds, warm=size < 10**7
            )
            best = min(seconds[name] for name in backends)
            regrets.append(seconds["auto"] / best)
            fixed.append(seconds[bench.device.backend] / best)
    spread = max(regrets) - min(regrets)
    return Result(
        "workflow.planner_regret", max(regrets), "ratio", spread, max(fixed), f"always {bench.device.backend}"
    )


def _in_turn(works: dict[str, Callable[[], object]], rounds: int, *, warm: bool) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a slow moment of the machine falls on all.

    With `warm`, each timed run follows one of its own: a short run feels what the last left in the caches.
    """
    times: dict[str, list[float]] = {name: [] for name in works}
    for work in works.values():
        work()
    for _ in range(rounds):
        for name, work in works.items():
            times[name] += timings(work, 1) if warm else [_seconds(work)]
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
