"""What the CUDA kernels take and give, byte for byte. Free of CuPy, so that it is tested without a GPU."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from tiermesh.kernels.tip5.digests import DIGEST_LENGTH, Digest
from tiermesh.kernels.tip5.engine import Find
from tiermesh.kernels.tip5.parameters import LOOKUP, MDS_COLUMN, STATE_LENGTH, Variant, round_constants
from tiermesh.kernels.tip5.plans import Plan

#: The forms of the linear layer in mds.cuh.
Form = Literal["MDS_FP64", "MDS_INT8", "MDS_SCALAR"]

_PARAMETERS = np.dtype(
    [
        ("round_constants", np.uint64, (7, STATE_LENGTH)),
        ("column", np.uint32, STATE_LENGTH),
        ("lookup", np.uint8, len(LOOKUP)),
        ("rounds", np.uint64),
    ]
)
_RANGE = np.dtype(
    [("first", np.uint64, DIGEST_LENGTH), ("threshold", np.uint64, DIGEST_LENGTH)]
    + [(name, np.uint32) for name in ("count", "most_winners", "steps", "cells")]
)
_WINNER_WORDS = 1 + DIGEST_LENGTH


@dataclass(frozen=True)
class SearchShape:
    """How search.cu is compiled and launched."""

    threads: int
    wide_lookup: bool

    @property
    def defines(self) -> list[str]:
        threads = f"THREADS={self.threads}"
        return [threads, "WIDE_LOOKUP"] if self.wide_lookup else [threads]

    @property
    def shared_bytes(self) -> int:
        return 2**17 if self.wide_lookup else 0


def search_shape(block_shared_bytes: int) -> SearchShape:
    """Where the wide look-up fits, it does so once, so one block must fill the multiprocessor."""
    wide = SearchShape(threads=640, wide_lookup=True)
    fits = block_shared_bytes >= wide.shared_bytes + 2**12  # The other tables take less than 4 KiB.
    return wide if fits else SearchShape(threads=128, wide_lookup=False)


def usable_forms(compute_capability: tuple[int, int]) -> list[Form]:
    """The forms that compile for a card."""
    if compute_capability >= (8, 0):
        return ["MDS_FP64", "MDS_INT8", "MDS_SCALAR"]
    return ["MDS_INT8", "MDS_SCALAR"] if compute_capability >= (7, 5) else ["MDS_SCALAR"]


def packed_parameters(variant: Variant) -> NDArray[np.void]:
    constants = round_constants(variant)
    packed = np.zeros(1, _PARAMETERS)
    packed["round_constants"][0, : len(constants)] = np.array(constants, np.uint64)
    packed["column"], packed["lookup"], packed["rounds"] = MDS_COLUMN, list(LOOKUP), len(constants)
    return packed


def packed_range(
    plan: Plan, first: Digest, count: int, threshold: Digest, most_winners: int
) -> NDArray[np.void]:
    return np.array([(first, threshold, count, most_winners, len(plan.steps), plan.cells)], _RANGE)


def result_words(winners: int) -> int:
    """The length of a search's results: its tally in one word, then the winners in no order."""
    return 1 + winners * _WINNER_WORDS


def winners_found(results: NDArray[np.uint64]) -> int:
    return int(results[0]) >> 32


def earliest_winners(results: NDArray[np.uint64], most: int) -> list[Find]:
    found = winners_found(results)
    if not found:
        return []
    winners = results[1 : result_words(found)].reshape(found, _WINNER_WORDS)
    earliest = winners[np.argsort(winners[:, 0])[:most]]
    return [(offset, cast(Digest, tuple(digest))) for offset, *digest in earliest.tolist()]
