"""Checks on a caller's numbers and names, before protobuf refuses them in its own words."""

from typing import Protocol

from tiermesh.kernels import ranges
from tiermesh.wire.errors import InvalidInputError, as_invalid_input
from tiermesh.wire.ids import id_text

UINT32_MAX, INT64_MAX, UINT64_MAX = 2**32 - 1, 2**63 - 1, 2**64 - 1


class _Named(Protocol):
    @property
    def name(self) -> str: ...


def name_of(kind: type[_Named], given: _Named | str) -> str:
    """Calls take what a `create_` call returned, or its name."""
    if not isinstance(given, kind | str):
        raise InvalidInputError(f"give a {kind.__name__} or its name, not a {type(given).__name__}")
    return id_text(given if isinstance(given, str) else given.name)


def whole(name: str, value: object, least: int = 0, most: int = INT64_MAX) -> int:
    with as_invalid_input():
        return ranges.whole(name, value, least, most)


def whole_or_none(name: str, value: object, least: int = 0, most: int = INT64_MAX) -> int | None:
    return None if value is None else whole(name, value, least, most)
