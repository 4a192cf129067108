"""Certificates, written straight from the held votes into the form in which they are stored and sent.

One batch may complete thousands, and making a Python message of each would take longer than all the rest.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiermesh.checks.ballots import SEAL, SUBJECT, unpacked_subject
from tiermesh.checks.certificates import Certificate
from tiermesh.checks.stored import VERSION
from tiermesh.checks.votes import BlockId, VoteType
from tiermesh.consensus.v1 import consensus_pb2 as pb
from tiermesh.kernels.runtime.jit import compiled
from tiermesh.services.consensus import vote_loops
from tiermesh.services.consensus.proto_loops import (
    NESTED,
    NUMBER,
    Bytes,
    field_size,
    has_hash,
    put_field,
    put_hash,
)
from tiermesh.services.consensus.rows import Numbers, Rows

# The most that comes before the seals: the event's framing, four numbers, the block id and the seals' length.
_HEAD_BYTES = 5 + (2 + 10 + 6 + 2) + (2 + 34 + 6 + 34) + 5
_SEAL_BYTES = SEAL.size


class Cut(NamedTuple):
    """A certificate that this worker has made."""

    height: int
    round: int
    decides: bool
    #: The start of its packed votes.
    subject: bytes
    #: A serialized `Event` that holds it, without a value.
    message: memoryview

    @property
    def block_id(self) -> BlockId | None:
        return unpacked_subject(self.subject)[3]

    def certificate(self) -> Certificate:
        return Certificate._from_message(pb.Event.FromString(bytes(self.message)).certificate)


def cut(subjects: Numbers, rows: Rows, cells: Numbers, seals: Any) -> list[Cut]:
    """For each subject, the certificate of all who have voted for it, in the committee's order."""
    names = rows.names[subjects].view(vote_loops.NAME)[:, 0]
    voters = _count_voters(subjects, rows.table, cells)
    out = np.empty(len(subjects) * _HEAD_BYTES + int(voters.sum()) * _SEAL_BYTES, np.uint8)
    ends = _write(subjects, names, voters, rows.table, cells, seals, out).tolist()
    decides = (names["type"] == VoteType.PRECOMMIT) & names["hash"].any(axis=1)
    fields = names["height"], names["round"], decides, names.view(f"V{SUBJECT.size}")
    messages = map(out.data.__getitem__, map(slice, [0, *ends], ends))
    return list(map(Cut, *(each.tolist() for each in fields), messages))


@compiled
def _count_voters(subjects: Numbers, rows: Any, cells: Numbers) -> NDArray[np.int64]:
    voters = np.zeros(len(subjects), np.int64)
    for i in range(len(subjects)):
        subject = subjects[i]
        row = rows[subject]
        for layer in range(1 + rows[row.ballot].doubled):
            for held in cells[layer, row.place]:
                voters[i] += held == subject
    return voters


@compiled
def _write(
    subjects: Numbers,
    names: Any,
    voters: NDArray[np.int64],
    rows: Any,
    cells: Numbers,
    seals: Any,
    out: Bytes,
) -> NDArray[np.int64]:
    """Lay the events end to end, and return where each stops."""
    at, ends = np.int64(0), np.empty(len(subjects), np.int64)
    for i in range(len(subjects)):
        subject = subjects[i]
        start = _put_head(out, at, names[i], voters[i] * _SEAL_BYTES)
        ends[i] = at = start + voters[i] * _SEAL_BYTES
        gathered, count = out[start:at].view(seals.dtype), 0
        place, doubled = rows[subject].place, rows[rows[subject].ballot].doubled
        for validator in range(cells.shape[2]):
            layer = int(cells[0, place, validator] != subject)
            if not layer or (doubled and cells[1, place, validator] == subject):
                gathered[count] = seals[layer, place, validator]
                count += 1
    return ends


@compiled
def _put_head(out: Bytes, at: Any, name: Any, seal_bytes: int) -> int:
    """All of an event up to its certificate's seals."""
    height, round_number, total = name.height, np.int64(name.round), np.int64(name.parts_total)
    hashed, parted = has_hash(name.hash), has_hash(name.parts_hash)
    block_bytes = 34 * hashed + field_size(total) + 34 * parted
    size = 4 + field_size(height) + field_size(round_number) + field_size(block_bytes) + block_bytes
    at = put_field(out, at, NESTED[1], size + field_size(seal_bytes) + seal_bytes)
    at = put_field(out, at, NUMBER[1], np.int64(VERSION))
    at = put_field(out, at, NUMBER[2], height)
    at = put_field(out, at, NUMBER[3], round_number)
    at = put_field(out, at, NUMBER[4], np.int64(name.type))
    if hashed:
        at = put_hash(out, put_field(out, at, NESTED[5], block_bytes), NESTED[1], name.hash)
        at = put_field(out, at, NUMBER[2], total)
        if parted:
            at = put_hash(out, at, NESTED[3], name.parts_hash)
    return put_field(out, at, NESTED[6], seal_bytes)
