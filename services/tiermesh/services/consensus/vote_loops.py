"""The loops that touch every vote, compiled.

They run on the host. A tally takes less time than sending the votes to a device and back would,
and certificates are cut from host memory.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import SUBJECT, VoteOutcome
from tiermesh.kernels.runtime.jit import compiled
from tiermesh.services.consensus.proto_loops import (
    NESTED,
    NUMBER,
    Bytes,
    field_size,
    has_hash,
    put_field,
    put_hash,
    put_varint,
    put_word,
)

_NAME_FIELDS = [
    ("height", "<i8"),
    ("round", "<i4"),
    ("type", "<u4"),
    ("hash", "<u8", 4),
    ("parts_hash", "<u8", 4),
    ("parts_total", "<u4"),
]
_SEAL_FIELDS = [("validator", "<u4"), ("timestamp_ns", "<i8"), ("signature", "<u8", 8)]
#: A packed vote.
VOTE = np.dtype([*_NAME_FIELDS, *_SEAL_FIELDS])
#: The start of one, which names its subject.
NAME = np.dtype(_NAME_FIELDS)
#: The end of one, which is what a certificate keeps of it.
SEAL = np.dtype(_SEAL_FIELDS)
#: The same bytes, so that the seal can be copied whole.
HALVES = np.dtype([("subject", "u1", SUBJECT.size), ("seal", SEAL)])
#: The longest sign bytes, without the chain id's field.
MAX_SIGN_BYTES = 2 + 2 + 9 + 9 + 78 + 19

#: Only from `tally`: a second block, which is counted. A third is a plain DOUBLE.
SECOND = 255
_COUNTED, _REPEATED = int(VoteOutcome.COUNTED), int(VoteOutcome.REPEATED)
_DOUBLE, _STALE = int(VoteOutcome.DOUBLE), int(VoteOutcome.STALE)
_UNKNOWN_VALIDATOR, _BAD_HEIGHT = int(VoteOutcome.UNKNOWN_VALIDATOR), int(VoteOutcome.BAD_HEIGHT)
_BAD_ROUND, _BAD_TYPE = int(VoteOutcome.BAD_ROUND), int(VoteOutcome.BAD_TYPE)
_BAD_BLOCK_ID = int(VoteOutcome.BAD_BLOCK_ID)
# How far a row has been announced.
_OVER_A_THIRD, _QUORUM = 1, 2


@compiled
def write_batch(
    votes: Any,
    validators: int,
    chain_field: Bytes,
    outcomes: Bytes,
    signers: NDArray[np.uint32],
    signatures: NDArray[np.uint64],
    out: Bytes,
    lengths: NDArray[np.uint32],
) -> int:
    """Write what a verifier needs of the well-formed votes, and return the size of their sign bytes.

    Those lie end to end in `out`. Each other vote gets its reason in `outcomes`, which must start as zeros.
    """
    at = written = 0
    for i in range(len(votes)):
        vote = votes[i]
        hashed, parted = has_hash(vote.hash), has_hash(vote.parts_hash)
        if vote.validator >= validators:
            outcomes[i] = _UNKNOWN_VALIDATOR
        elif vote.height < 1:
            outcomes[i] = _BAD_HEIGHT
        elif vote.round < 0:
            outcomes[i] = _BAD_ROUND
        elif vote.type != 1 and vote.type != 2:
            outcomes[i] = _BAD_TYPE
        elif not hashed and (parted or vote.parts_total):
            outcomes[i] = _BAD_BLOCK_ID
        if outcomes[i]:
            continue

        seconds, nanos = divmod(vote.timestamp_ns, 1_000_000_000)
        total = np.int64(vote.parts_total)
        time_size, parts_size = field_size(seconds) + field_size(nanos), field_size(total) + 34 * parted
        size = 11 + 9 * (vote.round != 0) + (38 + parts_size) * hashed + 2 + time_size + len(chain_field)
        end = put_varint(out, at, size)
        end = put_field(out, end, NUMBER[1], np.int64(vote.type))
        out[end] = 0x11
        end = put_word(out, end + 1, np.uint64(vote.height))
        if vote.round:
            out[end] = 0x19
            end = put_word(out, end + 1, np.uint64(vote.round))
        if hashed:
            end = put_hash(out, put_field(out, end, NESTED[4], 36 + parts_size), NESTED[1], vote.hash)
            out[end], out[end + 1] = 0x12, parts_size
            end = put_field(out, end + 2, NUMBER[1], total)
            if parted:
                end = put_hash(out, end, NESTED[2], vote.parts_hash)
        out[end], out[end + 1] = 0x2A, time_size
        end = put_field(out, put_field(out, end + 2, NUMBER[1], seconds), NUMBER[2], nanos)
        for byte in range(len(chain_field)):
            out[np.uint64(end + byte)] = chain_field[byte]
        signers[written], lengths[written] = vote.validator, end + len(chain_field) - at
        for word in range(8):
            signatures[written, word] = vote.signature[word]
        at, written = end + len(chain_field), written + 1
    return at


@compiled
def tally(
    validators: NDArray[np.uint32],
    subjects: NDArray[np.int32],
    powers: NDArray[np.int64],
    cells: NDArray[np.int32],
    rows: Any,
    this_pass: int,
    outcomes: Bytes,
) -> int:
    """Count verified votes, and return how many were dealt with.

    `cells[layer, place, validator]` is the row of the validator's first or second subject there, or 0. A pass
    stops before it would displace a vote of a ballot that it has touched, so that no quorum goes unseen.
    """
    i, count = 0, len(validators)
    while i < count:
        subject = subjects[i]
        row = rows[subject]
        ballot, validator = rows[row.ballot], validators[i]
        ballot.last_pass = this_pass
        firsts, seconds = cells[0, row.place], cells[1, row.place]
        first = firsts[validator]
        held = rows[first]
        older = rows[held.ballot]
        if first:
            if held.ballot == row.ballot:
                if subject in (first, seconds[validator]):
                    outcomes[i] = _REPEATED
                elif seconds[validator]:
                    outcomes[i] = _DOUBLE
                else:
                    seconds[validator], outcomes[i], ballot.doubled = subject, SECOND, 1
                    row.power += powers[validator]
                i += 1
                continue
            if held.height > row.height or (held.height == row.height and held.round > row.round):
                outcomes[i] = _STALE
                i += 1
                continue
            if older.last_pass == this_pass:
                return i
            if older.doubled and seconds[validator]:
                rows[seconds[validator]].power -= powers[validator]
                seconds[validator] = 0

        # A run of votes for one subject, in place of the same old one or none, keeps its sum in a register.
        at, stop, moved = np.uint64(i), np.uint64(i + 1 if older.doubled else count), 0
        while at < stop and subjects[at] == subject:
            validator = validators[at]
            if firsts[validator] == first:
                firsts[validator], outcomes[at] = subject, _COUNTED
                moved += powers[validator]
            elif firsts[validator] == subject:
                outcomes[at] = _REPEATED
            else:
                break
            at += np.uint64(1)
        i = np.int64(at)  # type: ignore[assignment]
        row.power += moved
        ballot.power += moved
        if first:
            held.power -= moved
            older.power -= moved
    return count


@compiled
def keep_seals(votes: Any, subjects: NDArray[np.int32], rows: Any, outcomes: Bytes, seals: Any) -> bool:
    """Copy the seal of each counted vote to `seals[layer, place, validator]`. True if any was a second."""
    doubled = False
    for i in range(len(outcomes)):
        second = outcomes[i] == SECOND
        if second or outcomes[i] == _COUNTED:
            seal = votes[i].seal
            seals[int(second), rows[subjects[i]].place, seal.validator] = seal
            doubled |= second
    return doubled


@compiled
def news(
    subjects: NDArray[np.int32], rows: Any, quorum: int, over_a_third: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The subjects that are due a certificate, and the other ballots that have risen. Each is given once."""
    complete, risen = np.empty_like(subjects), np.empty_like(subjects)
    completed = rose = 0
    for subject in subjects:
        row = rows[subject]
        if row.power >= quorum and not row.announced:
            row.announced = rows[row.ballot].announced = _QUORUM
            complete[completed], completed = subject, completed + 1
    for subject in subjects:
        ballot = rows[rows[subject].ballot]
        # Every validator begins a height in round 0, so none needs to be told that it is under way.
        under_way = ballot.power >= over_a_third and ballot.round > 0
        level = _QUORUM if ballot.power >= quorum else under_way * _OVER_A_THIRD
        if level > ballot.announced:
            ballot.announced = level
            risen[rose], rose = rows[subject].ballot, rose + 1
    return complete[:completed], risen[:rose]
