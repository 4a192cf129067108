"""Committees whose keys are known, and a chamber with no worker around it."""

import functools
import hashlib

import numpy as np
from nacl.signing import SigningKey

from tiermesh.checks import Certificate, Committee, VoteType, check_signature, value_id
from tiermesh.checks.ballots import SUBJECT, VoteOutcome
from tiermesh.client import Signer
from tiermesh.services.consensus.chamber import Chamber
from tiermesh.services.consensus.database import Database
from tiermesh.services.consensus.record import Record
from tiermesh.services.consensus.screening import screen, vote_rows
from tiermesh.wire.events import Joiner

PREVOTE, PRECOMMIT = VoteType.PREVOTE, VoteType.PRECOMMIT
A, B, C = (value_id(value) for value in (b"a", b"b", b"c"))

remembered_check = functools.lru_cache(maxsize=4096)(check_signature)


@functools.cache
def key(number):
    return SigningKey(hashlib.sha256(b"validator %d" % number).digest())


def public(number):
    return bytes(key(number).verify_key)


def members(powers, chain_id="test", **more):
    """The committee, and a signer for each member. Their clocks stand still, so that runs repeat."""
    committee = Committee(chain_id, map(public, range(len(powers))), powers, **more)
    now = 1_700_000_000_123_456_789
    return committee, [Signer(committee, key(n), clock_ns=lambda: now) for n in range(len(powers))]


def certificate_of(votes):
    first, seals = votes[0], b"".join(vote.packed()[SUBJECT.size :] for vote in votes)
    return Certificate(
        height=first.height, round=first.round, type=first.type, block_id=first.block_id, signatures=seals
    )


def certify(signers, block=A, vote_type=PRECOMMIT, height=1, round_number=0):
    return certificate_of([signer.vote(vote_type, height, round_number, block) for signer in signers])


class Room:
    """The service's own logic for one committee."""

    def __init__(self, committee, folder=None, max_bytes=1 << 30):
        self.database = Database(folder)
        entry = self.database.entries().get(committee.id) or self.database.add(committee, "client/test")
        self.chamber = Chamber(committee, Record(self.database, entry, max_bytes))

    def verify(self, signers, signatures, messages, lengths):
        keys, parts = self.chamber.committee.public_keys, np.split(messages, np.cumsum(lengths)[:-1])
        each = zip(signers, signatures, parts, strict=True)
        return np.array([remembered_check(keys[n], seal.tobytes(), text.tobytes()) for n, seal, text in each])

    def submit(self, *votes):
        rows = vote_rows(*(vote.packed() for vote in votes))
        outcomes = self.chamber.count(rows, screen(self.chamber.committee, rows, self.verify))
        return [VoteOutcome(outcome) for outcome in outcomes]

    def relay(self, event):
        self.chamber.relay(event, self.verify)

    def watch(self, from_height=1, token="", relayed=True):
        return self.chamber.watch(from_height, token, relayed)


def news(watch):
    return list(Joiner().events(watch.news()))
