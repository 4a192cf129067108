"""What each chain asks a miner to solve. A search counts through a five-element counter that completes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, cast

from tiermesh.kernels.ranges import whole
from tiermesh.kernels.tip5.digests import Digest, P, checked_digest
from tiermesh.kernels.tip5.parameters import Variant

_NOCKCHAIN_LENGTH = 64
_NEPTUNE_HEIGHT = 29


@dataclass(frozen=True)
class NockchainPuzzle:
    """Nockchain's proof of work, version 5. The counter is the block's nonce."""

    kind: ClassVar[Variant] = "nockchain"

    commitment: Digest
    #: How many elements are drawn from the sponge. The main chain draws 64, which is also the most.
    length: int = field(default=_NOCKCHAIN_LENGTH, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "commitment", checked_digest("commitment", self.commitment))
        object.__setattr__(self, "length", whole("length", self.length, 1, _NOCKCHAIN_LENGTH))


@dataclass(frozen=True)
class NeptunePuzzle:
    """Neptune Cash's block hash. The counter is the proof of work's `root`."""

    kind: ClassVar[Variant] = "neptune"

    nonce: Digest
    path_a: tuple[Digest, ...]
    path_b: tuple[Digest, ...]
    #: The template's three authentication paths, of three digests, two and one.
    pow: tuple[Digest, ...]
    header: tuple[Digest, ...]
    kernel: tuple[Digest, ...]
    #: The length of `path_a` and `path_b`. It is 29 on the main chain, and at most 64.
    height: int = field(default=_NEPTUNE_HEIGHT, kw_only=True)

    def __post_init__(self) -> None:
        height = whole("height", self.height, 1, 64)
        object.__setattr__(self, "nonce", checked_digest("nonce", self.nonce))
        for name, length in {"path_a": height, "path_b": height, "pow": 3, "header": 2, "kernel": 1}.items():
            object.__setattr__(self, name, _checked_path(name, getattr(self, name), length))


Puzzle = NockchainPuzzle | NeptunePuzzle


@dataclass(frozen=True)
class LustrationStatus:
    """The part of a Neptune template that is named `lustration_status`."""

    #: A signed 128-bit amount.
    counter: int
    #: The template's `max_lustrating_aocl_leaf_index`, of 64 bits.
    max_leaf_index: int


def neptune_path_a(version: int, lustration: LustrationStatus | None = None) -> tuple[Digest, ...]:
    """A `path_a` with the version and the lustration status where a node reads them, and zeros elsewhere."""
    elements = [0] * (5 * _NEPTUNE_HEIGHT)
    elements[5 * 26 + 4] = whole("version", version, 0, P - 1)
    if lustration is not None:
        index = whole("max_leaf_index", lustration.max_leaf_index, 0, 2**64 - 1)
        counter = whole("counter", lustration.counter, -(2**127), 2**127 - 1)
        elements[5 * 27 : 5 * 28 + 1] = _limbs(index, 2) + _limbs(counter, 4)
    return tuple(cast(Digest, tuple(elements[at : at + 5])) for at in range(0, len(elements), 5))


def nockchain_leaves(length: int) -> list[list[int]]:
    """The inputs whose digests are the fixed leaves of Nockchain's proof, in the order of their use."""
    return [[1, length], *([1, int.from_bytes(text, "little")] for text in (b"puzzle", b"zkpow-v5"))]


def check_puzzle(puzzle: Puzzle) -> None:
    if not isinstance(puzzle, Puzzle):
        raise ValueError(f"puzzle must be a NockchainPuzzle or a NeptunePuzzle, not {type(puzzle).__name__}")


def _limbs(value: int, count: int) -> list[int]:
    return [value >> 32 * limb & 0xFFFFFFFF for limb in range(count)]


def _checked_path(name: str, digests: Iterable[Digest], length: int) -> tuple[Digest, ...]:
    if not isinstance(digests, Iterable):
        raise ValueError(f"{name} must be {length} digests, not {type(digests).__name__}")
    path = tuple(checked_digest(f"{name}[{i}]", digest) for i, digest in enumerate(digests))
    if len(path) != length:
        raise ValueError(f"{name} must be {length} digests, not {len(path)}")
    return path
