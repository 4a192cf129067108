"""All that decides a run: a problem, an algorithm and a seed."""

import functools
import json
import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from tiermesh.kernels.evolution import limits
from tiermesh.kernels.evolution.algorithms import ALGORITHMS, Algorithm, CmaEs, Genetic, Nsga2, ParticleSwarm
from tiermesh.kernels.evolution.problems import Problem
from tiermesh.kernels.ranges import whole

#: Covers the state's arrays and the use of the generator too: whatever would change a replay needs a new one.
FORMAT_VERSION = 1
#: CMA-ES keeps this many single numbers.
CMA_NUMBERS = 6

Layout = dict[str, tuple[tuple[int, ...], Any]]


@dataclass(frozen=True)
class Search:
    problem: Problem
    algorithm: Algorithm
    #: From 0 to 2⁶⁴ − 1. Zero is a seed like any other.
    seed: int = 0
    #: Of the genes, and of the arithmetic of expressions. CMA-ES makes it float64.
    precision: Literal["float32", "float64"] = "float32"

    def __post_init__(self) -> None:
        problem, algorithm = self.problem, self.algorithm
        if not isinstance(problem, Problem) or not isinstance(algorithm, Algorithm):
            raise ValueError("a search takes a Problem, and then an algorithm such as Genetic()")
        object.__setattr__(self, "seed", whole("seed", self.seed, 0, 2**64 - 1))
        if self.precision not in ("float32", "float64"):
            raise ValueError("precision must be float32 or float64")
        if isinstance(algorithm, CmaEs):
            object.__setattr__(self, "precision", "float64")
            whole("the dimensions of cma-es", problem.dimensions, 1, limits.MAX_CMA_DIMENSIONS)
        if problem.objectives > 1 and not isinstance(algorithm, Nsga2):
            raise ValueError(f"{algorithm.name} takes one objective, not {problem.objectives}: use nsga2")
        if problem.objectives > 2:
            whole("size, beyond two objectives,", self.size, 4, limits.MAX_PARETO_SIZE_BEYOND_TWO)
        if self.max_size * problem.dimensions > limits.MAX_GENES:
            raise ValueError(
                f"{self.max_size:,} individuals of {problem.dimensions:,} genes pass the limit of "
                f"{limits.MAX_GENES:,} genes"
            )
        problem.bounds(self.precision)

    @property
    def size(self) -> int:
        """Individuals in a generation, before any restart."""
        return self.algorithm.size or 4 + int(3 * math.log(self.problem.dimensions))

    @property
    def max_size(self) -> int:
        algorithm = self.algorithm
        return (
            max(self.size, algorithm.max_size)
            if isinstance(algorithm, CmaEs) and algorithm.restarts
            else self.size
        )

    @property
    def state_bytes(self) -> int:
        """The most that one population's arrays take."""
        return sum(
            math.prod(shape) * np.dtype(kind).itemsize for shape, kind in layout(self, self.max_size).values()
        )

    def to_json(self) -> str:
        """Text with a version, the same for equal searches."""
        return self._json

    @functools.cached_property
    def _json(self) -> str:
        record = {
            "version": FORMAT_VERSION,
            "problem": asdict(self.problem),
            "algorithm": self.algorithm.name,
            "parameters": asdict(self.algorithm),
            "seed": str(self.seed),
            "precision": self.precision,
        }
        return json.dumps(record, sort_keys=True)

    @staticmethod
    def from_json(text: str) -> "Search":
        try:
            record = json.loads(text)
            if (version := record["version"]) != FORMAT_VERSION:
                raise ValueError(
                    f"this search has format {version!r}, and this release reads {FORMAT_VERSION}"
                )
            algorithm = ALGORITHMS[record["algorithm"]](**record["parameters"])
            return Search(Problem(**record["problem"]), algorithm, int(record["seed"]), record["precision"])
        except (KeyError, TypeError, RecursionError, json.JSONDecodeError) as error:
            raise ValueError(f"this is not a saved search: {error!r}") from error


def layout(search: Search, size: int) -> Layout:
    """The shape and type of each array of a population of `size`."""
    genes, objectives, real = search.problem.dimensions, search.problem.objectives, search.precision
    arrays: Layout = {
        "genes": ((size, genes), real),
        "fitness": ((size, objectives), "float64"),
        "parents": ((size, 2), "int32"),
        "best_genes": ((objectives, genes), real),
        "best_fitness": ((objectives,), "float64"),
    }
    match search.algorithm:
        case Genetic():
            arrays["elite"] = ((1,), "int32")
        case ParticleSwarm():
            arrays["velocity"] = arrays["own_best_genes"] = arrays["genes"]
            arrays["own_best_fitness"] = arrays["fitness"]
        case Nsga2():
            arrays["standing"] = ((size,), "float64")
        case CmaEs():
            arrays["covariance"] = arrays["axes"] = ((genes, genes), real)
            arrays["vectors"] = ((4, genes), real)
            arrays["numbers"] = ((CMA_NUMBERS,), real)
            arrays["recent"] = ((10 + math.ceil(30 * genes / 4),), real)
    return arrays
