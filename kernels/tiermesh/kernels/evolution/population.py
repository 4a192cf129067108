"""A run's state, and what is reported of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiermesh.kernels.evolution.limits import MAX_GENERATION
from tiermesh.kernels.evolution.search import Search, layout
from tiermesh.kernels.ranges import whole
from tiermesh.kernels.runtime.dlpack import borrowed

#: An array of NumPy or CuPy.
Array = Any
Arrays = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Population:
    """One generation, with its fitness. These three fields are the whole state, and no call changes them.

    `Population(search)` is the start: generation −1, with no arrays. Generation 0 is drawn at random.
    Arrays may be on the host or on the device, and every algorithm has these:

    - `genes`, individuals × dimensions.
    - `fitness`, individuals × objectives, float64. Invalid is +inf.
    - `parents`, individuals × 2, int32: rows of the generation before, or −1.
    - `best_genes` and `best_fitness`: for each objective, the best so far.
    """

    search: Search
    generation: int = -1
    arrays: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "generation", whole("generation", self.generation, -1, MAX_GENERATION))
        object.__setattr__(self, "arrays", {name: borrowed(array) for name, array in self.arrays.items()})
        search = self.search
        size = self.size if search.size < self.size <= search.max_size else search.size
        wanted = layout(search, size) if self.generation >= 0 else {}
        if wanted.keys() != self.arrays.keys():
            raise ValueError(f"this generation has the arrays {sorted(wanted)}, not {sorted(self.arrays)}")
        for name, (shape, dtype) in wanted.items():
            if getattr(self.arrays[name], "shape", None) != shape or self.arrays[name].dtype != dtype:
                raise ValueError(f"{name} must be an array of {dtype} with the shape {shape}")

    @property
    def size(self) -> int:
        return int((getattr(self.arrays.get("genes"), "shape", None) or (0,))[0])


@dataclass(frozen=True, eq=False)
class Candidates:
    """The individuals that the next generation needs scored."""

    #: Individuals × dimensions, on the device. Read them in place, and do not write to them.
    genes: Array
    _asked: Population = field(repr=False)
    _with: Arrays = field(repr=False)


@dataclass(frozen=True, eq=False)
class Individuals:
    """Some of a population, in NumPy arrays with a row for each."""

    genes: np.ndarray
    #: Individuals × objectives.
    fitness: np.ndarray
    #: Where each is in its generation, and its two parents in the one before, or −1. Arrivals need neither.
    rows: np.ndarray | None = None
    parents: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.genes)


@dataclass(frozen=True, eq=False)
class Statistics:
    """NumPy arrays with a row for each generation. A fitness is +inf where no individual is valid."""

    generation: np.ndarray
    #: These three have a column for each objective. The mean is of the valid individuals.
    best: np.ndarray
    best_so_far: np.ndarray
    mean: np.ndarray
    #: The root mean square over genes of their standard deviation, as a share of their range, in an even
    #: sample of at most 1,024 individuals. It is 0.289 for a uniform population, and 0 for clones.
    diversity: np.ndarray
    #: Individuals in the population whose fitness is NaN or infinite.
    invalid: np.ndarray
    #: Individuals scored for this generation.
    evaluations: np.ndarray

    def __len__(self) -> int:
        return len(self.generation)
