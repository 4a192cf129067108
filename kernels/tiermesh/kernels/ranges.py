"""Holds a caller's number to its range, or raises a ValueError that names both."""

import contextlib
import numbers
import operator
import reprlib
from typing import Any


def whole(name: str, value: Any, least: int, most: int) -> int:
    """`value` as a plain int, which cannot wrap as NumPy's do."""
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and least <= (number := operator.index(value)) <= most:
            return number
    raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {_shown(value)}")


def real(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            if least <= (number := float(value)) <= most:
                return number
    raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {_shown(value)}")


def _shown(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 1024:  # Python refuses to print the longest.
        return f"one of {value.bit_length():,} bits"
    return str(value) if isinstance(value, numbers.Number) else reprlib.repr(value)
