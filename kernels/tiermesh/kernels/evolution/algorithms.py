"""The algorithms' parameters, as values that check themselves."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from tiermesh.kernels.evolution.limits import MAX_CMA_SIZE, MAX_PARETO_SIZE, MAX_SIZE
from tiermesh.kernels.ranges import real, whole

_RANGES: dict[str, tuple[float, float]] = {
    "mutation_rate": (0, 1),
    "mutation_scale": (0, 1),
    "crossover_rate": (0, 1),
    "weight": (0, 2),
    "inertia": (0, 1),
    "cognitive": (0, 4),
    "social": (0, 4),
    "step_size": (1e-12, 1),
    "crossover_index": (0, 1000),
    "mutation_index": (0, 1000),
}


@dataclass(frozen=True)
class _Parameters:
    _most_size: ClassVar[int] = MAX_SIZE

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, self._checked(field.name, value))

    def _checked(self, name: str, value: Any) -> Any:
        if name in _RANGES:
            return real(name, value, *_RANGES[name])
        if name == "tournament":
            return whole(name, value, 1, 64)
        if name in ("size", "max_size"):
            return whole(name, value, 4, self._most_size)
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false")
        return value


@dataclass(frozen=True)
class Genetic(_Parameters):
    """Tournaments, uniform crossover, and mutation at every scale. The fittest lives on unchanged."""

    name: ClassVar[str] = "genetic"
    size: int = 1000
    #: The chance that a gene mutates. None means 1 / dimensions, and at most a half.
    mutation_rate: float | None = None
    #: The chance that a child has two parents.
    crossover_rate: float = 0.9
    #: The longest mutation, as a share of a gene's range. Lengths are log-uniform, down to 2⁻²⁰ of this.
    mutation_scale: float = 0.5
    #: How many individuals compete to be each parent.
    tournament: int = 4


@dataclass(frozen=True)
class DifferentialEvolution(_Parameters):
    """DE/rand/1/bin."""

    name: ClassVar[str] = "differential"
    size: int = 100
    #: F, which scales the difference of two individuals.
    weight: float = 0.6
    #: CR, the chance that a gene comes from the mutant.
    crossover_rate: float = 0.9


@dataclass(frozen=True)
class ParticleSwarm(_Parameters):
    """A swarm drawn to its best point so far. The defaults are Clerc and Kennedy's constriction."""

    name: ClassVar[str] = "swarm"
    size: int = 200
    inertia: float = 0.7298
    #: The pull toward a particle's own best point.
    cognitive: float = 1.49618
    #: The pull toward the swarm's.
    social: float = 1.49618


@dataclass(frozen=True)
class CmaEs(_Parameters):
    """Active CMA-ES with IPOP restarts. It always works in float64."""

    name: ClassVar[str] = "cma-es"
    _most_size: ClassVar[int] = MAX_CMA_SIZE
    #: None means 4 + ⌊3 ln dimensions⌋.
    size: int | None = None
    #: The first standard deviation, as a share of a gene's range.
    step_size: float = 0.2
    #: Whether a search that has converged or stalled starts again elsewhere, at twice the size.
    restarts: bool = True
    #: Restarts grow the population no further than this.
    max_size: int = 4096


@dataclass(frozen=True)
class Nsga2(_Parameters):
    """NSGA-II, for several objectives, with simulated binary crossover and polynomial mutation."""

    name: ClassVar[str] = "nsga2"
    _most_size: ClassVar[int] = MAX_PARETO_SIZE
    size: int = 100
    #: The chance that a gene mutates. None means 1 / dimensions, and at most a half.
    mutation_rate: float | None = None
    #: The chance that a child has two parents.
    crossover_rate: float = 0.9
    #: The distribution indices η. The higher, the nearer a child stays to its parent.
    crossover_index: float = 15.0
    mutation_index: float = 20.0


Algorithm = Genetic | DifferentialEvolution | ParticleSwarm | CmaEs | Nsga2
ALGORITHMS: dict[str, type[Algorithm]] = {
    kind.name: kind for kind in (Genetic, DifferentialEvolution, ParticleSwarm, CmaEs, Nsga2)
}
