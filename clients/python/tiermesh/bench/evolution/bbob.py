"""CMA-ES beside pycma on the BBOB problems: both active, with IPOP restarts, one box, step and budget."""

import contextlib
import functools
import importlib
import logging
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tiermesh.bench.measure import Bench, Result
from tiermesh.kernels.evolution import CmaEs, Population, Problem, Search, ask, tell
from tiermesh.kernels.runtime import open_device
from tiermesh.kernels.runtime.processor import usable_cores

_log = logging.getLogger(__name__)
_DIMENSIONS = 10
_BOUND = 5.0
#: COCO's 51 distances from the optimum.
_TARGETS = np.logspace(2, -8, 51)
_STEP_SIZE = 0.2

Score = Callable[[Any], list[float]]


class _FinishedError(Exception):
    """The budget is spent, or the last target is reached."""


def run(bench: Bench) -> Iterator[Result]:
    """Nothing here is timed, so the problems run side by side."""
    try:
        name = f"pycma {_peer('cma').__version__}"
        _peer("ioh")
    except ImportError as error:
        _log.warning("evolution.bbob_ratio needs the bench extra: %s", error)
        return
    functions, budget = ((1, 8), 1000) if bench.quick else (range(1, 25), 20_000)
    problems = [(function, 1 + sample) for sample in range(bench.samples) for function in functions]
    processes = 1 if bench.quick else usable_cores()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        shares = np.array(list(pool.map(functools.partial(_shares, budget), problems)))
    ours, theirs = 100 * shares.reshape(bench.samples, -1, 2).mean(axis=1).T
    ratio = float(ours.sum() / theirs.sum())
    yield Result("evolution.bbob_ratio", ratio, "×", float(np.ptp(ours / theirs)), 1.0, name)
    yield Result(
        "evolution.bbob_targets", float(ours.mean()), "%", float(np.ptp(ours)), float(theirs.mean()), name
    )


def _peer(name: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # pycma misses matplotlib.
        return importlib.import_module(name)


def _shares(budget: int, problem: tuple[int, int]) -> list[float]:
    ioh = _peer("ioh")
    with threadpool_limits(1):
        return [
            _reached(solver, ioh.get_problem(*problem, _DIMENSIONS, ioh.ProblemClass.BBOB), budget)
            for solver in (_ours, _pycma)
        ]


def _reached(solver: Callable[[Score, int], None], problem: Any, budget: int) -> float:
    """The share of the targets that the solver reaches within the budget."""

    def gap() -> float:
        return float(problem.state.current_best.y - problem.optimum.y)

    def score(points: Any) -> list[float]:
        values = list(problem(np.asarray(points)[: budget - problem.state.evaluations].tolist()))
        if problem.state.evaluations >= budget or gap() <= _TARGETS[-1]:
            raise _FinishedError
        return values

    with contextlib.suppress(_FinishedError):
        solver(score, 100 * problem.meta_data.problem_id + problem.meta_data.instance)
    return float(np.mean(gap() <= _TARGETS))


def _ours(score: Score, seed: int) -> None:
    problem, device = Problem(_DIMENSIONS, -_BOUND, _BOUND), open_device("cpu")
    population = Population(Search(problem, CmaEs(step_size=_STEP_SIZE), seed))
    while True:
        candidates = ask(device, population)
        population, _ = tell(device, candidates, score(candidates.genes))


def _pycma(score: Score, seed: int) -> None:
    random = np.random.default_rng(seed)
    options = {
        "bounds": [-_BOUND, _BOUND],
        "seed": seed,
        "verbose": -9,
        "verb_log": 0,
        "verb_disp": 0,
        "eval_final_mean": False,
    }
    with warnings.catch_warnings(action="ignore"):
        _peer("cma").fmin2(
            None,
            lambda: random.uniform(-0.8 * _BOUND, 0.8 * _BOUND, _DIMENSIONS),
            2 * _BOUND * _STEP_SIZE,
            options,
            restarts=9,
            parallel_objective=score,
        )
