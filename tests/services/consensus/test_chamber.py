"""The service's logic for one committee, with no mesh around it."""

import gc
import itertools
import random
import shutil
import sqlite3
import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.support.committees import PRECOMMIT, PREVOTE, A, B, C, Room, certify, members, news
from tests.support.mesh import ROOT
from tiermesh.checks import (
    BlockId,
    Certificate,
    Committee,
    Evidence,
    Vote,
    check_certificate,
    check_commit,
    check_evidence,
    value_id,
)
from tiermesh.checks.ballots import SEAL, packed_subject
from tiermesh.checks.blocks import CommitFlag
from tiermesh.client import InvalidInputError, NotFoundError, UnavailableError, VoteOutcome, read_commits
from tiermesh.services.consensus import places
from tiermesh.services.consensus.ballot_box import BallotBox
from tiermesh.services.consensus.cutting import Cut
from tiermesh.services.consensus.database import Database
from tiermesh.services.consensus.screening import screen, vote_rows
from tiermesh.wire.events import Certified, RoundVotes, event_message

COUNTED, REPEATED, DOUBLE, STALE = list(VoteOutcome)[:4]
COMMITTEE, SIGNERS = members([1] * 4)


def cast(signers, block=A, vote_type=PRECOMMIT, height=1, now=0):
    return [signer.vote(vote_type, height, now, block) for signer in signers]


def unsigned(validator, height, now=0, vote_type=PRECOMMIT, block=A, timestamp_ns=0):
    fields = {"height": height, "round": now, "type": vote_type, "block_id": block}
    return Vote(validator=validator, timestamp_ns=timestamp_ns, signature=bytes(64), **fields)


def unchecked(room, votes):
    rows = vote_rows(*(vote.packed() for vote in votes))
    return room.chamber.count(rows, np.zeros(len(rows), np.uint8))


@pytest.mark.parametrize("chain_id", ["c", "x" * 50, "naïve-4"])
def test_compiled_sign_bytes_equal_the_plain_ones(chain_id):
    draw, committee = random.Random(chain_id), members([1], chain_id)[0]

    def edge(bits):
        return max(0, min(2**bits - 1, 2 ** draw.randint(0, bits) - draw.randint(0, 1)))

    def vote():
        block = BlockId(
            draw.randbytes(32), edge(32), draw.choice([b"", draw.randbytes(32), b"\1" + bytes(31)])
        )
        time = draw.choice([edge(63), -edge(63) - 1, edge(33) * 10**9, 0])
        return unsigned(
            0, edge(63) or 1, edge(31), draw.choice([1, 2]), draw.choice([None, block, block]), time
        )

    longest = unsigned(0, 1, 1, block=BlockId(A.hash, 2**32 - 1, B.hash), timestamp_ns=-1)
    for votes in ([vote() for _ in range(1000)], [longest]):
        plain = [vote.sign_bytes(chain_id) for vote in votes]

        def compare(signers, signatures, messages, lengths, plain=plain):
            assert (messages.tobytes(), lengths.tolist()) == (b"".join(plain), list(map(len, plain)))
            return np.zeros(len(signers), bool)

        outcomes = screen(committee, vote_rows(*(vote.packed() for vote in votes)), compare)
        assert set(outcomes) == {VoteOutcome.BAD_SIGNATURE}
        assert [Vote.from_packed(vote.packed()) for vote in votes] == votes


def certified_as_its_commit(commit):
    committee = Committee(commit.header.chain_id, commit.validators.public_keys, commit.validators.powers)
    room, blocks = Room(committee), {CommitFlag.COMMIT: commit.block_id, CommitFlag.NIL: None}
    votes = [
        replace(
            unsigned(number, commit.height, commit.round, PRECOMMIT, blocks[each.flag], each.timestamp_ns),
            signature=each.signature,
        )
        for number, each in enumerate(commit.signatures)
        if each.flag in blocks
    ]
    assert set(room.submit(*votes)) == {COUNTED}
    (event,) = news(room.watch())
    return check_certificate(committee, event.certificate) == check_commit(commit).signed_power


def test_a_generated_cometbft_commit_is_tallied_into_a_certificate():
    (commit,) = read_commits(ROOT / "examples/commit.json", ROOT / "examples/validators.json")
    assert certified_as_its_commit(commit)


def test_real_cometbft_commits_are_tallied_into_certificates(public_data):
    assert list(map(certified_as_its_commit, read_commits(public_data / "cometbft"))) == [True] * 4


class PlainBox:
    """The rule as the manual states it, one vote at a time."""

    def __init__(self, committee, heights):
        self.committee, self.heights, self.held, self.certified = committee, heights, {}, set()

    def add(self, vote):
        held = self.held.setdefault(
            (vote.validator, vote.height % self.heights, vote.round % 4, vote.type), []
        )
        if held and (held[0].height, held[0].round) > (vote.height, vote.round):
            return STALE
        if held and (held[0].height, held[0].round) < (vote.height, vote.round):
            held.clear()
        if any(each.block_id == vote.block_id for each in held):
            return REPEATED
        outcome = DOUBLE if held else COUNTED
        held[:] = [*held, vote][:2]
        if self.powers(vote)[0].get(vote.block_id, 0) >= self.committee.quorum_power:
            self.certified.add((vote.height, vote.round, vote.type, vote.block_id))
        return outcome

    def powers(self, like):
        ballot, blocks = (like.height, like.round, like.type), {}
        votes = [v for held in self.held.values() for v in held if (v.height, v.round, v.type) == ballot]
        for vote in votes:
            blocks[vote.block_id] = blocks.get(vote.block_id, 0) + self.committee.powers[vote.validator]
        return blocks, sum(self.committee.powers[number] for number in {vote.validator for vote in votes})


@pytest.mark.parametrize("seed", range(4))
def test_the_tally_equals_a_plain_one_on_unruly_votes(seed, monkeypatch):
    monkeypatch.setattr(places, "heights_held", lambda _: 2)
    monkeypatch.setattr("tiermesh.services.consensus.rows._LEAST_ROWS", 4)
    draw = random.Random(seed)
    committee, _ = members([draw.randint(1, 2**56) for _ in range(5)])
    box, plain, votes, certified, seen = BallotBox(committee), PlainBox(committee, 2), [], set(), set()
    for step in range(300):
        ballot = (
            step // 10 + draw.randint(1, 4),
            draw.choice([0, 0, 0, 1, 4]),
            draw.choice([PREVOTE, PRECOMMIT]),
        )
        blocks = draw.choice([[A], [A], [A, A, None], [A, B, C]])
        for _ in range(draw.randint(1, 8)):
            votes.append(unsigned(draw.randrange(5), *ballot, draw.choice(blocks), len(votes)))
    sent = set(votes)
    while batch := votes[: draw.choice([1, 3, 30, 300])]:
        del votes[: len(batch)]
        outcomes, findings = box.add(vote_rows(*(vote.packed() for vote in batch)))
        assert outcomes.tolist() == [plain.add(vote) for vote in batch]
        assert all(box.powers(v.height, v.round, v.type) == plain.powers(v) for v in batch[::5])
        seen |= {*outcomes, *map(type, findings)}
        for found in findings:
            if isinstance(found, Cut):
                found = found.certificate()
                certified.add((found.height, found.round, found.type, found.block_id))
                assert sent.issuperset(found.votes())
                voters = {vote.validator for vote in found.votes()}
                assert sum(committee.powers[number] for number in voters) >= committee.quorum_power
            elif isinstance(found, Evidence):
                assert {found.first, found.second} <= sent
                assert found.first.block_id != found.second.block_id
        assert certified == plain.certified
    assert seen == {COUNTED, REPEATED, DOUBLE, STALE, Cut, Evidence, RoundVotes}


def test_the_certificate_comes_with_the_vote_that_passes_two_thirds():
    committee, signers = members([400, 400, 398, 1, 1])
    room = Room(committee)
    watch = room.watch(relayed=False)
    votes = [*cast(signers[:2]), *cast(signers[:2]), *cast(signers[2:3], None)]
    assert room.submit(*votes) == [COUNTED, COUNTED, REPEATED, REPEATED, COUNTED]
    assert (news(watch), room.chamber.powers(1, 0, PRECOMMIT)) == ([], ({A: 800, None: 398}, 1198))
    room.submit(*cast(signers[3:4]))
    assert [check_certificate(committee, event.certificate) for event in news(watch)] == [801]
    room.submit(*cast(signers[4:]))
    assert news(watch) == []


def test_each_of_many_certificates_in_one_batch_has_its_own_voters_seals():
    draw, room = random.Random(1), Room(members([1] * 100)[0])
    votes = [
        replace(unsigned(voter, height, timestamp_ns=draw.getrandbits(63)), signature=draw.randbytes(64))
        for height in range(1, 91)
        for voter in sorted(draw.sample(range(100), draw.randint(67, 100)))
    ]
    unchecked(room, draw.sample(votes, len(votes)))
    assert [vote for event in news(room.watch()) for vote in event.certificate.votes()] == votes


@pytest.mark.parametrize("voters", [1, 2, 220])
def test_compiled_certificates_equal_those_that_protobuf_writes(voters):
    draw = random.Random(voters)
    committee = members([1] * voters)[0]
    blocks = [None, A, BlockId(A.hash, 1), BlockId(A.hash, 0, B.hash), BlockId(A.hash, 2**32 - 1, B.hash)]
    heights, rounds = [1, 128, 2**32, 2**63 - 1], [0, 127, 2**31 - 1]
    for height, now, kind, block in itertools.product(heights, rounds, [PREVOTE, PRECOMMIT], blocks):
        seals = [SEAL.pack(voter, draw.getrandbits(63), draw.randbytes(64)) for voter in range(voters)]
        subject = packed_subject(height, now, kind, block)
        (found,) = BallotBox(committee).add(vote_rows(*(subject + seal for seal in seals)))[1]
        plain = Certificate(height=height, round=now, type=kind, block_id=block, signatures=b"".join(seals))
        message = event_message(Certified(plain)).SerializeToString()
        assert found == (height, now, plain.decides, subject, message)
        assert (found.block_id, found.certificate()) == (block, plain)


def test_a_large_write_is_moved_from_the_log_to_the_file_by_another_thread(tmp_path):
    folder, copy = tmp_path / "state", tmp_path / "copy"
    folder.mkdir()
    copy.mkdir()
    room = Room(members([1] * 100)[0], folder)
    subjects = [packed_subject(height, 0, PRECOMMIT, A) for height in range(1, 601)]
    votes = vote_rows(*(each + SEAL.pack(voter, 0, b"") for each in subjects for voter in range(100)))
    with room.database.reading():  # Which holds that thread back.
        room.chamber.count(votes, np.zeros(len(votes), np.uint8))
        assert (folder / "consensus.db").stat().st_size < 1 << 20
    for thread in threading.enumerate():
        if thread.name == "checkpoint":
            thread.join()
    shutil.copy(folder / "consensus.db", copy)
    assert len(news(Room(room.chamber.committee, copy).watch())) == 600


def test_a_record_keeps_order_and_counts_only_what_is_new(tmp_path):
    room = Room(COMMITTEE, tmp_path)
    record, bare = (
        room.chamber.record,
        [Certified(certify(SIGNERS[: 3 + n % 2], height=n)) for n in range(1, 141)],
    )
    whole, evidence = (
        Certified(bare[4].certificate, b"a"),
        Evidence(*cast(SIGNERS[:1]), *cast(SIGNERS[:1], B)),
    )
    record.append(bare[:10:2])
    record.append([*bare[:100], evidence, whole, evidence, *bare])
    expected = [
        bare[0],
        bare[2],
        bare[6],
        bare[8],
        *bare[1:10:2],
        *bare[10:100],
        evidence,
        whole,
        *bare[100:],
    ]
    reopened = Room(COMMITTEE, tmp_path)
    assert news(reopened.watch()) == expected
    assert record._size_bytes == reopened.chamber.record._size_bytes


def test_a_double_voters_second_vote_is_evidence_and_still_completes_a_certificate():
    room = Room(COMMITTEE)
    assert room.submit(*cast(SIGNERS[:1], B), *cast(SIGNERS[:3])) == [COUNTED, DOUBLE, COUNTED, COUNTED]
    evidence, certified = news(room.watch())
    assert (check_evidence(COMMITTEE, evidence), check_certificate(COMMITTEE, certified.certificate)) == (
        0,
        3,
    )


def test_a_whole_certificate_is_taken_whatever_its_liar_has_voted_since():
    room = Room(COMMITTEE)
    room.submit(*cast(SIGNERS[:1], now=4))
    assert room.submit(*cast(SIGNERS[:3])) == [STALE, COUNTED, COUNTED]
    watch = room.watch()
    bare, whole = Certified(certify(SIGNERS[:3])), Certified(certify(SIGNERS[:3]), b"a")
    for event, announced, missing in ((bare, [bare], 1), (bare, [], 1), (whole, [whole], 2), (bare, [], 2)):
        room.relay(event)
        assert (news(watch), room.chamber.record.missing_height(1)) == (announced, missing)
    assert news(room.watch()) == [whole]


def test_nothing_false_is_relayed():
    room, good = Room(COMMITTEE), certify(SIGNERS[:3])
    proposer = COMMITTEE.proposer(1, 0)
    for event, cause in [
        (Certified(certify(SIGNERS[:2])), "quorum is 3"),
        (Certified(replace(good, signatures=b"")), "quorum is 3"),
        (Certified(certify(SIGNERS[:1] * 3)), "counted twice"),
        (Certified(replace(good, round=1)), "does not verify"),
        (RoundVotes(cast(SIGNERS, now=9)[0].packed()), "no more than a third"),
        (SIGNERS[proposer - 1]._proposal(1, 0, -1, b"a"), "not signed by its round's proposer"),
        (Evidence(*cast(SIGNERS[:2])), "submit both"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            room.relay(event)
    assert news(room.watch()) == []


def test_a_liar_cannot_make_the_worker_hold_more_and_more(monkeypatch):
    monkeypatch.setattr(places, "heights_held", lambda _: 2)
    room, liar = Room(COMMITTEE), SIGNERS[COMMITTEE.proposer(1, 0)]
    honest = [signer for signer in SIGNERS if signer is not liar]
    room.submit(*cast(honest[:2]))
    for start in range(1, 3000, 100):
        far = [
            (n, n % 7 * 1000, PRECOMMIT, value_id(b"%d" % (n + k)))
            for n in range(start, start + 100)
            for k in range(3)
        ]
        unchecked(room, [unsigned(liar.validator, *each) for each in far])
    for height, now in [(height, now) for height in range(1, 9) for now in range(9)] + [(1, 0)] * 5:
        if COMMITTEE.proposer(height, now) == liar.validator:
            room.relay(liar._proposal(height, now, -1, random.randbytes(8)))
    assert [type(event).__name__ for event in news(room.watch())] == ["Evidence"] * 8 + ["Proposal"] * 2
    assert len(room.chamber._box._rows.table) <= 2048
    room.submit(*cast(honest[2:]))
    assert len(list(room.chamber.record.certificates(1))) == 1


def test_memory_and_disk_do_not_grow_with_height(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "heights_held", lambda _: 16)
    room, sizes = Room(members([1])[0], tmp_path, max_bytes=50_000), []
    for first in range(1, 6000, 200):
        if first == 2001:
            tracemalloc.start()
        unchecked(room, [unsigned(0, n, block=value_id(b"%d" % n)) for n in range(first, first + 200)])
        with room.database.reading() as db:
            pages = db.execute("PRAGMA page_count").fetchone()[0]
        gc.collect(0)
        sizes.append((tracemalloc.get_traced_memory()[0], pages))
    tracemalloc.stop()
    (early, early_pages), (late, late_pages) = np.max(sizes[10:20], axis=0), np.max(sizes[20:], axis=0)
    # Keeping anything at all for each of 2,000 heights would take over 100 kB.
    assert late - early < 50_000
    assert late_pages <= early_pages + 2
    kept = [event.height for event in news(room.watch())]
    assert kept == list(range(kept[0], 6001))
    assert 100 < len(kept) < 200


@pytest.mark.parametrize(("max_bytes", "least", "most"), [(20_000, 40, 60), (1, 16, 16)])
def test_endless_rounds_of_one_height_stay_within_the_records_size(tmp_path, max_bytes, least, most):
    committee = members([1])[0]
    room = Room(committee, tmp_path, max_bytes)
    behind, above, keeping_up, heard = room.watch(5).token, room.watch(6).token, room.watch(), []
    for first in range(0, 200, 10):
        unchecked(room, [unsigned(0, 5, now, block=None) for now in range(first, first + 10)])
        heard += [event.certificate.round for event in news(keeping_up)]
    assert heard == list(range(200))
    room = Room(committee, tmp_path, max_bytes)
    kept = [event.certificate.round for event in news(room.watch())]
    assert kept == list(range(kept[0], 200))
    assert least <= len(kept) <= most
    with pytest.raises(NotFoundError, match="up to height 5 are no longer kept"):
        news(room.watch(5, behind))
    unchecked(room, [unsigned(0, 5, 200), unsigned(0, 6)])
    assert [event.height for event in news(room.watch(6, above))] == [6]


def test_a_watch_resumes_after_a_restart_and_is_told_when_it_has_missed_something(tmp_path):
    room = Room(COMMITTEE, tmp_path, max_bytes=2000)
    room.submit(*cast(SIGNERS[:1], B), *cast(SIGNERS))
    watch = room.watch()
    assert len(news(watch)) == 2
    room.submit(*cast(SIGNERS, height=2))

    room = Room(COMMITTEE, tmp_path, max_bytes=2000)
    room.submit(*cast(SIGNERS[:1], B), *cast(SIGNERS), *cast(SIGNERS, height=3))
    assert [event.height for event in news(room.watch(token=watch.token))] == [2, 3]
    for height in range(4, 9):
        room.submit(*cast(SIGNERS, height=height))
    with pytest.raises(NotFoundError, match="up to height 5 are no longer kept"):
        news(room.watch(token=watch.token))
    assert [event.height for event in news(room.watch(6, watch.token))] == [6, 7, 8]
    room.relay(Certified(certify(SIGNERS, height=2), b"a"))
    assert [event.height for event in news(room.watch())] == [1, 6, 7, 8]
    assert room.chamber.record.missing_height(1) == 6
    for token in ("x", "a-1-0", Room(COMMITTEE).watch().token, watch.token.replace("-", "-99999", 1)):
        with pytest.raises(InvalidInputError, match="resume token"):
            room.watch(token=token)


def test_what_the_disk_refuses_is_not_announced_and_not_lost(tmp_path):
    room = Room(COMMITTEE, tmp_path)
    with room.database.reading() as db:
        db.execute("PRAGMA query_only = ON")
    with pytest.raises(UnavailableError, match=r"cannot use consensus\.db"):
        room.submit(*cast(SIGNERS))
    assert news(room.watch()) == []
    db.execute("PRAGMA query_only = OFF")
    assert room.submit(*cast(SIGNERS)) == [REPEATED] * 4
    assert len(news(Room(COMMITTEE, tmp_path).watch())) == 1


def test_a_database_from_a_later_release_is_refused(tmp_path):
    db = sqlite3.connect(tmp_path / "consensus.db")
    db.execute("PRAGMA user_version = 2")
    db.close()
    with pytest.raises(InvalidInputError, match=r"version 2.*upgrade tiermesh"):
        Database(tmp_path)
