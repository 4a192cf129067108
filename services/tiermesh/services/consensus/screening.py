"""Sorting packed votes into those that are malformed, badly signed, or fit to count."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import VOTE_BYTES, VoteOutcome
from tiermesh.checks.committees import Committee
from tiermesh.checks.votes import bytes_field
from tiermesh.services.consensus import vote_loops

#: From signers, signatures, messages end to end and their lengths, to verdicts.
Verifier = Callable[[Any, Any, Any, Any], NDArray[np.bool_]]


def vote_rows(*batches: bytes) -> NDArray[np.uint8]:
    # NumPy would give up the GIL for each batch, and wait each time to get it back.
    return np.frombuffer(bytearray().join(batches), np.uint8).reshape(-1, VOTE_BYTES)


def screen(committee: Committee, votes: NDArray[np.uint8], verify: Verifier) -> NDArray[np.uint8]:
    """The reason for rejecting each vote, and 0 for each that is good."""
    chain_field = np.frombuffer(bytes_field(6, committee.chain_id.encode()), np.uint8)
    records, outcomes = votes.view(vote_loops.VOTE)[:, 0], np.zeros(len(votes), np.uint8)
    signers, lengths = np.empty((2, len(votes)), np.uint32)
    signatures = np.empty((len(votes), 8), np.uint64)
    messages = np.empty(len(votes) * (vote_loops.MAX_SIGN_BYTES + len(chain_field)), np.uint8)
    size = vote_loops.write_batch(
        records, len(committee), chain_field, outcomes, signers, signatures, messages, lengths
    )
    formed = np.flatnonzero(outcomes == 0)
    if count := len(formed):
        verdicts = verify(
            signers[:count], signatures[:count].view(np.uint8), messages[:size], lengths[:count]
        )
        outcomes[formed[~verdicts]] = VoteOutcome.BAD_SIGNATURE
    return outcomes
