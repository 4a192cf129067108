"""From one generation to the next."""

import math
import time
from typing import Any

import numpy as np

from tiermesh.kernels.evolution.algorithms import CmaEs, DifferentialEvolution, Genetic, Nsga2, ParticleSwarm
from tiermesh.kernels.evolution.cma import CmaStrategy
from tiermesh.kernels.evolution.engine import Engine, engine_for
from tiermesh.kernels.evolution.limits import MAX_GENERATION, MAX_GENERATIONS_A_CALL
from tiermesh.kernels.evolution.pareto import ParetoStrategy
from tiermesh.kernels.evolution.population import Array, Arrays, Candidates, Population, Statistics
from tiermesh.kernels.evolution.search import Search
from tiermesh.kernels.evolution.strategies import (
    DifferentialStrategy,
    GeneticStrategy,
    Strategy,
    SwarmStrategy,
)
from tiermesh.kernels.ranges import real, whole
from tiermesh.kernels.runtime import Checkpoint, Device
from tiermesh.kernels.runtime.dlpack import borrowed

_STRATEGIES: dict[type, type[Strategy[Any]]] = {
    Genetic: GeneticStrategy,
    DifferentialEvolution: DifferentialStrategy,
    ParticleSwarm: SwarmStrategy,
    CmaEs: CmaStrategy,
    Nsga2: ParetoStrategy,
}


def advance(
    device: Device,
    population: Population,
    generations: int = 1,
    *,
    seconds: float | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Population, Statistics]:
    """Make and score `generations` more, or fewer, but at least one, once `seconds` have passed.

    The result does not depend on how a run is cut into calls. `population` stays as it is, even if
    `checkpoint` raises.
    """
    search, first = population.search, population.generation + 1
    generations = whole(
        "generations", generations, 0, min(MAX_GENERATIONS_A_CALL, MAX_GENERATION + 1 - first)
    )
    deadline = math.inf if seconds is None else time.monotonic() + real("seconds", seconds, 0, math.inf)
    _require_expressions(search)
    with engine_for(device, search, checkpoint) as engine:
        strategy, state = strategy_of(engine), engine.resident(population)
        records, sizes = new_records(engine, generations), []
        for generation in range(first, first + generations):
            scored = strategy.propose(generation, state) if state else strategy.first()
            scored["fitness"] = engine.evaluate(scored["genes"])
            state = _accepted(strategy, generation, state, scored, records[generation - first])
            sizes.append(len(scored["genes"]))
            del scored
            if time.monotonic() >= deadline:
                break
        statistics = statistics_from(engine.download(records[: len(sizes)]), first, sizes)
    return Population(search, first + len(sizes) - 1, state), statistics


def ask(device: Device, population: Population, *, checkpoint: Checkpoint | None = None) -> Candidates:
    """The individuals to score for the next generation. Asking again gives the same ones."""
    generation = whole("generation", population.generation + 1, 0, MAX_GENERATION)
    with engine_for(device, population.search, checkpoint) as engine:
        strategy, state = strategy_of(engine), engine.resident(population)
        proposed = strategy.propose(generation, state) if state else strategy.first()
    return Candidates(proposed["genes"], population, proposed)


def tell(
    device: Device, candidates: Candidates, fitness: Any, *, checkpoint: Checkpoint | None = None
) -> tuple[Population, Statistics]:
    """The next generation, given a fitness for each candidate, or a row of them for several objectives."""
    asked = candidates._asked
    generation, size = asked.generation + 1, len(candidates.genes)
    with engine_for(device, asked.search, checkpoint) as engine:
        scored = candidates._with | {"fitness": checked_fitness(engine, fitness, size)}
        records = new_records(engine, 1)
        state = _accepted(strategy_of(engine), generation, engine.resident(asked), scored, records[0])
        statistics = statistics_from(engine.download(records), generation, [size])
    return Population(asked.search, generation, state), statistics


def evaluate(device: Device, search: Search, genes: Any, *, checkpoint: Checkpoint | None = None) -> Array:
    """The fitness of any individuals, a row each, in an array on the device. Invalid is +inf."""
    _require_expressions(search)
    with engine_for(device, search, checkpoint) as engine:
        return engine.evaluate(checked_genes(engine, genes))


def strategy_of(engine: Engine) -> Strategy[Any]:
    algorithm = engine.search.algorithm
    return _STRATEGIES[type(algorithm)](engine, algorithm)


def new_records(engine: Engine, generations: int) -> Array:
    return engine.xp.empty((generations, 3 * engine.objectives + 2))


def summarised(engine: Engine, state: Arrays, record: Array) -> Arrays:
    """The state with its bests brought up to date."""
    if "best_fitness" not in state:
        nothing = engine.xp.full(engine.objectives, np.inf)
        state = state | {
            "best_fitness": nothing,
            "best_genes": engine.xp.tile(state["genes"][0], (len(nothing), 1)),
        }
    fittest, genes, fitness = engine.summarise(state, record)
    elite = {"elite": fittest} if isinstance(engine.search.algorithm, Genetic) else {}
    return state | elite | {"best_genes": genes, "best_fitness": fitness}


def statistics_from(records: np.ndarray, first: int, sizes: list[int]) -> Statistics:
    best, so_far, mean = (records[:, column:-2:3] for column in range(3))
    generations, invalid = np.arange(first, first + len(sizes)), records[:, -1].astype(np.int64)
    return Statistics(generations, best, so_far, mean, records[:, -2], invalid, np.array(sizes, np.int64))


def checked_genes(engine: Engine, genes: Any) -> Array:
    array = _numbers(engine, "genes", genes)
    if array.ndim != 2 or array.shape[1] != engine.dimensions:
        raise ValueError(
            f"genes must have a row of {engine.dimensions:,} for each individual, not {array.shape}"
        )
    return array.astype(engine.search.precision, copy=False)


def checked_fitness(engine: Engine, fitness: Any, size: int) -> Array:
    array, shape = _numbers(engine, "fitness", fitness), (size, engine.objectives)
    if array.shape != shape and (array.shape, engine.objectives) != ((size,), 1):
        raise ValueError(f"fitness must have the shape {shape}, a row for each individual, not {array.shape}")
    array = array.reshape(shape).astype(np.float64, copy=False)
    return engine.xp.where(engine.xp.isfinite(array).all(axis=1, keepdims=True), array, np.inf)


def _numbers(engine: Engine, name: str, values: Any) -> Array:
    array = borrowed(values)
    if not hasattr(array, "__cuda_array_interface__"):
        array = np.asarray(array)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    return engine.upload(array if array.dtype.isnative else array.astype(np.float64))


def _accepted(
    strategy: Strategy[Any], generation: int, state: Arrays, scored: Arrays, record: Array
) -> Arrays:
    if not state:
        return summarised(strategy.engine, strategy.adopt(generation, scored), record)
    bests = {name: state[name] for name in ("best_genes", "best_fitness")}
    return summarised(strategy.engine, strategy.accept(generation, state, scored) | bests, record)


def _require_expressions(search: Search) -> None:
    if not search.problem.expressions:
        raise ValueError("this problem has no expression, so its fitness must come by ask and tell")
