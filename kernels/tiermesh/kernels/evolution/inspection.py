"""Looking at a population. Results are small, and on the host."""

import hashlib
from collections.abc import Sequence

import numpy as np

from tiermesh.kernels.evolution.engine import Engine, engine_for
from tiermesh.kernels.evolution.limits import MAX_SIZE
from tiermesh.kernels.evolution.population import Array, Arrays, Individuals, Population, Statistics
from tiermesh.kernels.evolution.stepping import new_records, statistics_from, strategy_of, summarised
from tiermesh.kernels.ranges import whole
from tiermesh.kernels.runtime import Device


def state_hash(device: Device, population: Population) -> str:
    """32 hex digits for the search, the generation and every bit of the arrays, the same on any back end.

    It detects accidents. It is no defence against someone who wants two states to collide.
    """
    with engine_for(device, population.search) as engine:
        digests = sorted(
            (name, array.shape, engine.digest(array)) for name, array in engine.resident(population).items()
        )
    text = f"{population.search.to_json()} {population.generation} {digests}"
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def statistics(device: Device, population: Population) -> Statistics:
    """One row, as `advance` gave for this generation."""
    with engine_for(device, population.search) as engine:
        records = new_records(engine, 1)
        summarised(engine, living(engine, population), records[0])
        return statistics_from(engine.download(records), population.generation, [population.size])


def best_so_far(
    device: Device, population: Population, objective: int = 0
) -> tuple[np.ndarray, float] | None:
    """The genes and fitness of the best individual yet, or None while none has been valid."""
    whole("objective", objective, 0, population.search.problem.objectives - 1)
    if population.generation < 0:
        return None
    with engine_for(device, population.search) as engine:
        genes, fitness = (engine.download(population.arrays[name]) for name in ("best_genes", "best_fitness"))
    return (genes[objective].copy(), float(fitness[objective])) if np.isfinite(fitness[objective]) else None


def fittest(device: Device, population: Population, count: int) -> Individuals:
    """At most `count` valid individuals, fittest first: under NSGA-II, by front and then least crowded."""
    whole("count", count, 0, MAX_SIZE)
    with engine_for(device, population.search) as engine:
        state = living(engine, population)
        return _valid(engine, state, ranking(engine, state)[:count])


def pareto_front(device: Device, population: Population) -> Individuals:
    """The valid individuals that no other in this generation dominates, in order of the first objective."""
    with engine_for(device, population.search) as engine:
        state = living(engine, population)
        first = state["fitness"][:, 0]
        rows = engine.xp.flatnonzero(state["standing"] < 1 if "standing" in state else first == first.min())
        return _valid(engine, state, rows[_ascending(engine, first[rows])])


def individuals(device: Device, population: Population, rows: Sequence[int] | np.ndarray) -> Individuals:
    """The individuals at `rows`, with their parents' rows in the generation before."""
    with engine_for(device, population.search) as engine:
        state = living(engine, population)
        chosen = np.array([whole("a row", row, 0, population.size - 1) for row in rows], np.int64)
        return _gathered(engine, state, engine.upload(chosen))


def living(engine: Engine, population: Population) -> Arrays:
    if population.generation < 0:
        raise ValueError("this population has no individuals yet: advance it, or ask and tell")
    return engine.resident(population)


def ranking(engine: Engine, state: Arrays) -> Array:
    """Rows, fittest first."""
    return _ascending(engine, strategy_of(engine).scores(state))


def _ascending(engine: Engine, values: Array) -> Array:
    return engine.xp.argsort(values, kind="stable") if len(values) else engine.xp.arange(0)


def _valid(engine: Engine, state: Arrays, rows: Array) -> Individuals:
    return _gathered(engine, state, rows[engine.xp.isfinite(state["fitness"][:, 0][rows])])


def _gathered(engine: Engine, state: Arrays, rows: Array) -> Individuals:
    genes, fitness, parents = (engine.download(state[name][rows]) for name in ("genes", "fitness", "parents"))
    return Individuals(genes, fitness, engine.download(rows), parents)
