"""What is minimised, and within which bounds. A built-in problem is only a name for expressions."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiermesh.kernels.evolution.expressions import program_of
from tiermesh.kernels.evolution.limits import MAX_BOUND, MAX_DIMENSIONS, MAX_OBJECTIVES
from tiermesh.kernels.ranges import real, whole

Bound = float | Sequence[float]


@dataclass(frozen=True)
class Problem:
    """Minimise each of `expressions`, or with none, what is given to `tell`.

    A bound is one number for all genes, or one for each. A fitness that is NaN or infinite is invalid: it is
    kept as +inf, in every objective, and is never the best.
    """

    dimensions: int
    lower: Bound
    upper: Bound
    expressions: Sequence[str] = ()
    #: 0 means one for each expression, or one if there are none.
    objectives: int = 0

    def __post_init__(self) -> None:
        dimensions = whole("dimensions", self.dimensions, 1, MAX_DIMENSIONS)
        texts = (self.expressions,) if isinstance(self.expressions, str) else self.expressions
        if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
            raise ValueError("expressions must be text, one for each objective")
        objectives = whole("objectives", self.objectives or len(texts) or 1, 1, MAX_OBJECTIVES)
        if texts and objectives != len(texts):
            raise ValueError(f"there are {objectives} objectives and {len(texts)} expressions")
        checked = {
            "dimensions": dimensions,
            "lower": _bound("lower", self.lower, dimensions),
            "upper": _bound("upper", self.upper, dimensions),
            "expressions": tuple(texts),
            "objectives": objectives,
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self.bounds(np.float64)
        program_of(tuple(texts), dimensions)

    def bounds(self, dtype: Any) -> np.ndarray:
        """The lower and the upper bound of each gene, as two rows, rounded inward to `dtype`."""
        exact = np.array([np.broadcast_to(bound, self.dimensions) for bound in (self.lower, self.upper)])
        rounded: np.ndarray = exact.astype(dtype)
        outside = np.array([rounded[0] < exact[0], rounded[1] > exact[1]])
        rounded[outside] = np.nextafter(rounded, np.array([[np.inf], [-np.inf]], dtype))[outside]
        if (empty := np.flatnonzero(rounded[1] - rounded[0] < np.finfo(dtype).tiny)).size:
            lower, upper = exact[:, empty[0]].tolist()
            why = (
                f"are too close for {np.dtype(dtype)}"
                if lower < upper
                else "must have the lower below the upper"
            )
            raise ValueError(f"the bounds of x[{empty[0]}], {lower} and {upper}, {why}")
        return rounded


def _bound(name: str, bound: Any, dimensions: int) -> Bound:
    values = bound.tolist() if hasattr(bound, "tolist") else bound
    if isinstance(values, str) or not isinstance(values, Sequence):
        return real(f"the {name} bound", values, -MAX_BOUND, MAX_BOUND)
    if len(values) != dimensions:
        raise ValueError(f"there are {len(values):,} {name} bounds for {dimensions:,} dimensions")
    return tuple(real(f"each {name} bound", value, -MAX_BOUND, MAX_BOUND) for value in values)


def _zdt(first: str, distance: str, shape: str) -> tuple[str, str]:
    return first, f"({distance}) * (1 - {shape})".format(ratio=f"(({first}) / ({distance}))")


_LINEAR = "1 + 9 * mean(x[1:])"
#: Lower bound, upper bound, and objectives. Each single objective has the least value 0.
_BUILT_IN: dict[str, tuple[float, float, tuple[str, ...]]] = {
    "sphere": (-5.12, 5.12, ("sum(x**2)",)),
    # 20 sin²(πx) is 10 − 10 cos(2πx), without the cancellation that hides progress near the optimum.
    "rastrigin": (-5.12, 5.12, ("sum(x**2 + 20 * sin(pi * x)**2)",)),
    "rosenbrock": (-5, 10, ("sum(100 * (x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)",)),
    "ackley": (
        -32.768,
        32.768,
        ("-20 * expm1(-0.2 * sqrt(mean(x**2))) - e * expm1(-2 * mean(sin(pi * x)**2))",),
    ),
    "griewank": (-600, 600, ("sum(x**2) / 4000 + (1 - prod(cos(x / sqrt(arange(1, n + 1)))))",)),
    "zdt1": (0, 1, _zdt("x[0]", _LINEAR, "sqrt({ratio})")),
    "zdt2": (0, 1, _zdt("x[0]", _LINEAR, "{ratio}**2")),
    "zdt3": (0, 1, _zdt("x[0]", _LINEAR, "sqrt({ratio}) - {ratio} * sin(10 * pi * x[0])")),
    "zdt4": (-5, 5, _zdt("x[0]", "1 + sum(x[1:]**2 + 20 * sin(2 * pi * x[1:])**2)", "sqrt({ratio})")),
    "zdt6": (
        0,
        1,
        _zdt("1 - exp(-4 * x[0]) * sin(6 * pi * x[0])**6", "1 + 9 * mean(x[1:])**0.25", "{ratio}**2"),
    ),
}
PROBLEMS = tuple(_BUILT_IN)


def built_in_problem(name: str, dimensions: int) -> Problem:
    """One of `PROBLEMS`, within its usual bounds."""
    if name not in PROBLEMS:
        raise ValueError(f"there is no problem {reprlib.repr(name)}: there are {', '.join(PROBLEMS)}")
    lower, upper, expressions = _BUILT_IN[name]
    least = 2 if any("x[1:]" in text for text in expressions) else 1
    rest = whole(f"the dimensions of {name}", dimensions, least, MAX_DIMENSIONS) - 1
    if name == "zdt4":
        return Problem(dimensions, [0] + [lower] * rest, [1] + [upper] * rest, expressions)
    return Problem(dimensions, lower, upper, expressions)
