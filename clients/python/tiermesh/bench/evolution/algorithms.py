"""A generation's time beside plain array code."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tiermesh.bench.measure import Bench, Result, result, timings
from tiermesh.kernels.evolution import (
    Genetic,
    Population,
    Search,
    advance,
    built_in_problem,
)

_GENES = 100


def run(bench: Bench) -> Iterator[Result]:
    device, on_gpu = bench.device, bench.device.backend == "cuda"
    size = 10**4 if bench.quick else 10**6 if on_gpu else 10**5
    count = 2 if bench.quick else 100 if on_gpu else 5
    search = Search(built_in_problem("rastrigin", _GENES), Genetic(size=size))
    xp = device.array_module
    population = Population(search)

    def ours() -> None:
        nonlocal population
        population, _ = advance(device, population, count)

    device.release_memory()
    # The default pool may have room left over from other areas, which would hide some of what these take.
    pool: Any = xp.cuda.MemoryPool() if on_gpu else None
    with device.timed(), xp.cuda.using_allocator(pool.malloc) if on_gpu else contextlib.nullcontext():
        seconds = timings(ours, bench.samples)
        peak = pool.total_bytes() if on_gpu else 0
        plain = _PlainGenetic(xp, search, population.arrays["genes"], population.arrays["fitness"][:, 0])
        population = Population(search)
        if on_gpu:
            pool.free_all_blocks()
        plain_count = max(1, count // 10)
        plain_seconds = timings(lambda: plain.advance(plain_count), bench.samples)
        plain_peak = pool.total_bytes() if on_gpu else 0
    name = f"the same algorithm in plain {'CuPy' if on_gpu else 'NumPy'}, {size:,} × {_GENES}"
    ours_ms, plain_ms = [1e3 * s / count for s in seconds], [1e3 * s / plain_count for s in plain_seconds]
    yield result("evolution.generation_ms", "ms", ours_ms, plain_ms, name)
    if on_gpu:
        yield result("evolution.generation_memory_gb", "GB", [peak / 1e9], [plain_peak / 1e9], name)


class _PlainGenetic:
    """`Genetic` on Rastrigin in whole-array operations, with no statistics but the fittest."""

    def __init__(self, xp: ModuleType, search: Search, genes: Any, fitness: Any) -> None:
        self._xp, self._genes, self._fitness = xp, genes, fitness
        self._lower, self._upper = search.problem.bounds(np.float32)[:, 0]
        self._random = xp.random.default_rng(0)

    def advance(self, count: int) -> float:
        for _ in range(count):
            self._generation()
        return float(self._fitness.min())

    def _generation(self) -> None:
        xp, random, genes, rules = self._xp, self._random, self._genes, Genetic()
        size = len(genes)
        rivals = random.integers(0, size, (2 * size, rules.tournament))
        first, second = rivals[xp.arange(2 * size), self._fitness[rivals].argmin(axis=1)].reshape(2, size)
        second = xp.where(random.random(size) < rules.crossover_rate, second, first)
        children = xp.where(random.random(genes.shape, np.float32) < 0.5, genes[first], genes[second]).ravel()
        places = xp.flatnonzero(random.random(genes.size, np.float32) < 1 / _GENES)
        steps = rules.mutation_scale * (self._upper - self._lower) * 2 ** (-20 * random.random(len(places)))
        steps *= xp.where(random.random(len(places)) < 0.5, -1, 1)
        children[places] = xp.clip(children[places] + steps, self._lower, self._upper)
        self._genes = children = children.reshape(genes.shape)
        children[0] = genes[self._fitness.argmin()]
        self._fitness = (children**2 + 20 * xp.sin(np.pi * children) ** 2).sum(axis=1)
