"""ConsensusService and validators, through a real gateway under mutual TLS."""

import asyncio
import contextlib
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.cli import tiermesh
from tests.support.committees import PRECOMMIT, PREVOTE, A, B, certify, key, members, public
from tests.support.mesh import bare_mesh, eventually, worker
from tiermesh.checks import BlockId, Committee, check_certificate, check_evidence, value_id
from tiermesh.checks.ballots import SUBJECT, VOTE_BYTES, packed_subject
from tiermesh.client import (
    AlreadyExistsError,
    Client,
    DeadlineExceededError,
    DeviceMemoryError,
    InvalidInputError,
    LimitExceededError,
    NotFoundError,
    OverloadedError,
    PermissionDeniedError,
    Tally,
    UnavailableError,
    Validator,
    VoteOutcome,
)
from tiermesh.client.background import wait
from tiermesh.client.validator import link
from tiermesh.client.validator.journal import Journal
from tiermesh.consensus.v1 import consensus_pb2 as pb
from tiermesh.services.consensus import vote_loops
from tiermesh.services.consensus.chamber import Chamber
from tiermesh.services.consensus.committees import Committees
from tiermesh.services.consensus.desk import Desk
from tiermesh.services.consensus.key_tables import key_tables
from tiermesh.services.consensus.voting import ConsensusServicer
from tiermesh.wire import tasks
from tiermesh.wire.authority import Authority, save_credentials
from tiermesh.wire.errors import CallCancelledError
from tiermesh.wire.events import Certified, event_message
from tiermesh.wire.identity import Identity, Role

QUICK = {
    "propose_seconds": 0.3,
    "prevote_seconds": 0.05,
    "precommit_seconds": 0.05,
    "round_delta_seconds": 0.2,
}
COUNTED = VoteOutcome.COUNTED


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    certs = tmp_path_factory.mktemp("certs")
    tiermesh("certs", "init", certs)
    with bare_mesh(certs=certs, routing={"allow_unverified": True}) as mesh:
        mesh.certs = certs
        with consensus_worker(mesh, "main") as mesh.worker, mesh.client() as mesh.operator:
            yield mesh


@pytest.fixture
def client(mesh):
    return mesh.operator


def credentials(mesh, role, name):
    folder = mesh.certs / f"{role}-{name}"
    if not folder.exists():
        authority = Authority.load(mesh.certs / "ca")
        save_credentials(authority.issue(Identity(role, name), lifetime=timedelta(days=1)), folder)
    return folder


def consensus_worker(mesh, node, service="consensus", consensus=None, limits=None, **more):
    settings = {"worker": {"labels": {"node": node}} | (limits or {}), "consensus": QUICK | (consensus or {})}
    folder = credentials(mesh, Role.WORKER, node)
    return worker(mesh.target, node, services=[service], credentials=folder, **settings, **more)


def test_votes_become_a_tally_a_certificate_and_evidence(client):
    committee, signers = members([5, 3, 2, 2], "basics")
    name = client.create_committee(committee)
    assert (client.create_committee(committee), client.committee(name)) == (name, committee)
    watch = client.watch_committee(name)
    votes = [signers[n].vote(PREVOTE, 7, 1, block) for n, block in ((0, A), (1, None), (2, A), (2, A))]
    assert [client.submit_vote(name, vote) for vote in votes] == [*[COUNTED] * 3, VoteOutcome.REPEATED]
    assert client.tally(name, 7, 1, PREVOTE) == Tally(powers={A: 7, None: 3}, voted_power=10)
    assert client.tally(name, 7, 1, PRECOMMIT) == Tally(powers={}, voted_power=0)
    assert client.certificates(name, 7) == []

    assert client.submit_vote(name, signers[1].vote(PREVOTE, 7, 1, A)) is VoteOutcome.DOUBLE
    update = next(watch)
    assert [check_certificate(committee, each) for each in update.certificates] == [10]
    assert [check_evidence(committee, each) for each in update.evidence] == [1]
    assert (client.certificates(name, 7), client.evidence(name)) == (
        [*update.certificates],
        [*update.evidence],
    )
    client.submit_votes(name, [signer.vote(PRECOMMIT, 8, 0, B) for signer in signers])
    for later in (watch, client.watch_committee(name, resume_token=update.resume_token)):
        assert [each.height for each in next(later).certificates] == [8]

    client.delete_committee(name)
    for call in (lambda: next(watch), lambda: client.submit_vote(name, votes[0])):
        with pytest.raises(NotFoundError, match="deleted"):
            call()
    assert client.certificates(client.create_committee(committee), 7) == []


def test_one_malformed_vote_is_rejected_with_its_reason_and_spoils_no_batch(mesh, device):
    committee, signers = members([1] * 100, "malformed")
    good = [signer.vote(PRECOMMIT, 1, 0, A) for signer in signers]
    flaws = [
        ("unknown_validator", {"validator": 100}),
        ("unknown_validator", {"validator": -1}),
        ("bad_height", {"height": 0}),
        ("bad_height", {"height": 2**63}),
        ("bad_round", {"round": -1}),
        ("bad_type", {"type": 32}),
        ("bad_block_id", {"block_id": BlockId(A.hash[:31])}),
        ("bad_block_id", {"block_id": BlockId(bytes(32))}),
        ("bad_block_id", {"block_id": A.hash}),
        ("bad_signature", {"signature": b""}),
        ("bad_signature", {"signature": bytes(64)}),
        ("bad_signature", {"timestamp_ns": good[0].timestamp_ns + 1}),
        ("bad_signature", {"block_id": None}),
    ]
    bad, reasons = [replace(good[0], **change) for _, change in flaws], [reason for reason, _ in flaws]
    subjects = [(0, 0, 2, A), (1, -1, 2, A), (1, 0, 0, A), (1, 0, 2, BlockId(b"", 1))]
    packed = b"".join(packed_subject(*each) + good[0].packed()[SUBJECT.size :] for each in subjects)
    client, node = mesh.operator, f"on-{device.backend}"
    own = type(device)(device.info)
    with consensus_worker(mesh, node, device=own) as made:
        name = client.create_committee(committee, labels={"node": node})
        assert bool(key_tables(made.host).size_bytes) == (device.backend == "cuda")
        outcomes = client.submit_votes(name, [*good[:50], *bad, *good[50:]])
        assert list(map(str, outcomes)) == ["counted"] * 50 + reasons + ["counted"] * 50
        assert check_certificate(committee, client.certificates(name, 1)[0]) == 100
        outcomes = client.submit_votes(name, packed + b"\xff" * VOTE_BYTES + good[0].packed())
        expected = ["bad_height", "bad_round", "bad_type", "bad_block_id", "unknown_validator", "repeated"]
        assert list(map(str, outcomes)) == expected
        for vote, reason in zip(bad, reasons, strict=True):
            with pytest.raises(InvalidInputError, match="is rejected") as refusal:
                client.submit_vote(name, vote)
            assert VoteOutcome[reason.upper()].rejection in refusal.value.message
        with pytest.raises(InvalidInputError, match="not whole votes"):
            client.submit_votes(name, packed[:-1])
        assert client.submit_votes(name, []) == []


def test_a_committee_of_100_000_is_created_tallied_and_certified_across_messages(client, monkeypatch):
    # Signing and verifying so many takes a CPU 10 s, and real signatures are tested beside this.
    monkeypatch.setattr("tiermesh.checks.committees._on_curve", lambda key: True)
    monkeypatch.setattr(Desk, "_verify", lambda self, call, signers, *_: np.ones(len(signers), bool))
    committee = Committee("é" * 25, ((n + 2).to_bytes(32, "little") for n in range(100_000)))
    name = client.create_committee(committee)
    votes = np.frombuffer(
        bytearray((packed_subject(1, 0, PREVOTE, A) + bytes(76)) * 100_000), vote_loops.VOTE
    )
    votes["validator"] = np.arange(100_000)
    votes["signature"] = np.frombuffer(os.urandom(6_400_000), np.uint64).reshape(-1, 8)
    assert client.submit_votes(name, votes.tobytes()) == [COUNTED] * 100_000
    (certificate,) = client.certificates(name, 1)
    seals = votes.view(np.uint8).reshape(-1, VOTE_BYTES)[:78_000, SUBJECT.size :]
    assert certificate.signatures == seals.tobytes()
    assert next(client.watch_committee(name)).certificates == (certificate,)

    client.delete_committee(name)
    relay = link.Link(client._client, committee, (), None)
    wait(relay.connect())
    wait(relay._relay([Certified(certificate)]))
    assert client.certificates(name, 1) == [certificate]
    client.delete_committee(name)


def test_a_worker_with_key_tables_prepares_them_once_for_a_new_committee(mesh, client, monkeypatch):
    prepared, create = [], Committees.create

    def with_tables(self, *arguments):
        monkeypatch.setattr(self, "_has_tables", True)
        return create(self, *arguments)

    monkeypatch.setattr(Committees, "create", with_tables)
    monkeypatch.setattr(key_tables(mesh.worker.host), "prepare", lambda keys, **_: prepared.append(len(keys)))
    for _ in range(2):
        client.create_committee(members([1] * 3, "prepared")[0])
    assert prepared == [3]


# The gateway calls a cancelled one UNAVAILABLE, which is retried.
@pytest.mark.parametrize(
    ("error", "failures"), [(CallCancelledError, 0), (NotFoundError, 1), (MemoryError, 1)]
)
def test_batches_that_wait_together_share_a_launch_and_outlive_its_caller(
    client, monkeypatch, error, failures
):
    committee, signers = members([1] * 8, error.__name__)
    name, sizes, verify, release = client.create_committee(committee), [], Desk._verify, threading.Event()

    def held(desk, call, signers, *arrays):
        sizes.append(len(signers))
        if len(sizes) == 1:
            eventually(lambda: len(desk._line) == 8)
        elif len(sizes) == 2:
            raise error("its caller went away, or its reservation ended or was too small")
        return verify(desk, call, signers, *arrays)

    def submit(signer):
        if signer.validator:
            release.wait()
        with contextlib.suppress(Exception):
            return client.submit_votes(name, [signer.vote(PREVOTE, 1, 0, A)])

    monkeypatch.setattr(Desk, "_verify", held)
    with ThreadPoolExecutor(8) as pool:
        outcomes = pool.map(submit, signers)
        eventually(lambda: sizes)
        release.set()
        assert list(outcomes).count([COUNTED]) == 8 - failures
    assert sizes[:2] == [1, 7]
    assert sum(sizes[2:]) == 7 - failures


def test_votes_are_verified_during_a_write_counted_in_order_and_fail_only_with_their_group(
    client, monkeypatch
):
    committee, signers = members([1] * 8, "overlap")
    name, verify, count = client.create_committee(committee), Desk._verify, Chamber.count
    desks, counted, written = [], [], threading.Event()

    def noted(desk, *arguments):
        verdicts = verify(desk, *arguments)
        desks.append(desk)
        return verdicts

    def slow(chamber, votes, outcomes):
        counted.append(votes.view(vote_loops.VOTE)["validator"][:, 0].tolist())
        written.wait(60)
        if counted[-1] == [2, 3]:
            raise NotFoundError("the write failed")
        return count(chamber, votes, outcomes)

    monkeypatch.setattr(Desk, "_verify", noted)
    monkeypatch.setattr(Chamber, "count", slow)
    steps = [
        lambda: counted,
        lambda: len(desks) == 2,
        lambda: len(desks[0]._line) == 2,
        lambda: len(desks[0]._line) == 3,
    ]
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for signer, reached in zip(signers, steps, strict=False):
            calls.append(pool.submit(client.submit_vote, name, signer.vote(PREVOTE, 1, 0, A)))
            eventually(reached)
        assert not any(call.done() for call in calls)
        written.set()
    assert [call.result() for call in calls[:2]] == [COUNTED] * 2
    assert [type(call.exception()) for call in calls[2:]] == [NotFoundError] * 2
    assert client.submit_vote(name, signers[2].vote(PREVOTE, 1, 0, A)) == COUNTED
    assert counted == [[0], [1], [2, 3], [2]]


def test_clients_share_a_committee_and_only_its_creator_lists_and_deletes_it(mesh):
    committee, signers = members([1], "shared")
    first, second = (Client(mesh.target, credentials=credentials(mesh, Role.CLIENT, n)) for n in ("a", "b"))
    with first, second:
        name = first.create_committee(committee)
        assert second.create_committee(committee) == name
        assert second.submit_vote(name, signers[0].vote(PREVOTE, 1, 0, A)) is COUNTED
        with pytest.raises(PermissionDeniedError, match="creator"):
            second.delete_committee(name)
        assert len(first.certificates(name, 1)) == 1
        assert [each.committees(mesh.worker.id) for each in (first, second)] == [[name], []]
        assert mesh.operator.committees(mesh.worker.id)[-1] == name
        first.delete_committee(name)
        assert first.committees(mesh.worker.id) == []


def test_a_workers_limits_are_kept_and_no_watcher_holds_up_its_calls_or_its_drain(mesh, client):
    limits, caps = {"max_calls": 1, "max_streams": 5}, {"max_committees": 2, "vote_bytes": 50 << 20}
    asked = {"labels": {"node": "small"}}

    async def watch(name):
        responses = client._client._watch(pb.WatchCommitteeRequest(name=name))
        await anext(responses)
        return responses

    async def end_of(responses):
        with pytest.raises(Exception, match="stopped during the call"):
            await anext(responses)

    # A drain that waited for watchers would outlast this test's time limit.
    with consensus_worker(mesh, "small", consensus=caps, limits=limits, drain_seconds=3600):
        name = client.create_committee(members([1], "one")[0], **asked)
        watches = [wait(watch(name)) for _ in range(5)]
        with pytest.raises(OverloadedError, match=r"worker\.max_streams"):
            wait(watch(name))
        with pytest.raises(DeviceMemoryError, match=r"consensus\.vote_bytes"):
            client.create_committee(members([1] * 100, "large")[0], **asked)
        client.create_committee(members([1], "two")[0], **asked)
        with pytest.raises(DeviceMemoryError, match=r"consensus\.max_committees"):
            client.create_committee(members([1], "three")[0], **asked)
        wait(watches.pop().aclose())

        def replaced():
            with contextlib.suppress(OverloadedError):
                return wait(watch(name))

        watches.append(eventually(replaced))
    for responses in watches:
        wait(end_of(responses))


class Seats:
    """Validators of one committee on the background loop, each of which can leave and come back."""

    def __init__(self, mesh, folder, chain_id, count=4, **selection):
        self.committee, self.signers = members([1] * count, chain_id)
        self.client, self.folder, self.selection, self.open = mesh.operator._client, folder, selection, {}

    def validator(self, number):
        return Validator(
            self.client, self.committee, key(number), self.folder / str(number), **self.selection
        )

    def join(self, *numbers):
        for number in numbers:
            self.open[number] = wait(self.validator(number).__aenter__())

    def leave(self, *numbers):
        for number in numbers:
            wait(self.open.pop(number).__aexit__())

    def decide(self, height, accept=None, seconds=60, value=lambda number: b"from %d" % number):
        async def everyone():
            calls = (
                each.decide(height, value(n), accept, timeout_seconds=seconds)
                for n, each in self.open.items()
            )
            return await asyncio.gather(*calls, return_exceptions=True)

        outcomes = wait(everyone())
        if errors := [each for each in outcomes if isinstance(each, Exception)]:
            raise errors[0]
        (agreed,) = {decision.value for decision in outcomes}
        assert check_certificate(self.committee, outcomes[0].certificate, agreed)
        return outcomes[0]


@pytest.fixture
def seats(mesh, tmp_path, request, monkeypatch):
    monkeypatch.setattr(link, "_LOOK_SECONDS", 0.5)
    seats = Seats(mesh, tmp_path, request.node.name[:50])
    yield seats
    seats.leave(*list(seats.open))


def test_validators_pass_over_an_absent_proposer_and_an_unfit_value(seats, client):
    absent, unfit = seats.committee.proposer(1, 0), b"from %d" % seats.committee.proposer(1, 1)
    seats.join(*{0, 1, 2, 3} - {absent})

    async def accept(value):
        assert value != unfit
        return True

    decision = seats.decide(1, accept)
    assert decision.value != unfit
    assert decision.certificate.round >= 2
    assert seats.decide(2, value=lambda _: b"").value == b""
    assert seats.decide(3, value=lambda number: lambda: bytes(1 << 20)).value == bytes(1 << 20)
    updates = client.watch_committee(seats.open[absent - 1 & 3].committee_name)
    assert next(each.values[1] for each in updates if 1 in each.values) == decision.value


def test_a_validator_catches_up_from_a_worker_that_never_saw_the_heights(mesh, seats, client):
    seats.join(0, 1, 2)
    values = [seats.decide(height).value for height in (1, 2, 3)]
    name = seats.open[0].committee_name
    seats.leave(0, 1, 2)
    client.delete_committee(name)
    seats.join(3)
    with pytest.raises(DeadlineExceededError, match=f"height 1 is not decided yet, on {mesh.worker.id}: "):
        seats.decide(1, seconds=0.05)
    # The last height arrives first, and must be asked for again.
    journal = Journal(seats.folder / "0", seats.signers[0])
    wait(seats.open[3]._link._relay([journal.decision(3)]))
    journal.close()
    eventually(lambda: "others are at a later height" in seats.open[3]._hindrance())
    seats.join(0)
    assert [seats.decide(height).value for height in (1, 2, 3)] == values
    assert [each.next_height for each in seats.open.values()] == [4, 4]


def test_a_restarted_validator_sends_the_vote_that_it_had_and_no_other(seats, client):
    proposer = seats.committee.proposer(1, 0)
    seats.join(proposer)
    name = seats.open[proposer].committee_name
    with pytest.raises(AlreadyExistsError, match="another validator is running"):
        seats.join(proposer)

    def prevotes(value):
        with pytest.raises(DeadlineExceededError):
            seats.decide(1, seconds=0.05, value=lambda _: value)
        return eventually(lambda: client.tally(name, 1, 0, PREVOTE).powers)

    first = prevotes(b"first")
    seats.leave(proposer)
    client.delete_committee(name)
    seats.join(proposer)
    assert prevotes(b"second") == first
    seats.join(*{0, 1, 2, 3} - {proposer})
    assert seats.decide(1, value=lambda _: b"second")
    assert client.evidence(name) == []


def test_nothing_is_sent_that_could_not_be_saved(seats, client):
    proposer = seats.committee.proposer(1, 0)
    seats.join(proposer)
    journal = seats.open[proposer]._journal

    def propose():
        journal._db.execute("PRAGMA query_only = ON")
        return b"a"

    for _ in range(2):
        with pytest.raises(InvalidInputError, match="cannot use the journal"):
            seats.decide(1, value=lambda _: propose)
    assert client.tally(seats.open[proposer].committee_name, 1, 0, PREVOTE).voted_power == 0


def test_a_validator_refuses_misuse_with_the_cause(seats, client, tmp_path):
    for arguments, cause in [
        ((client, seats.committee, key(0)), "needs an AsyncClient"),
        ((seats.client, seats.committee, key(9)), f"{public(9).hex()} is not in the committee"),
        ((seats.client, seats.committee, b"short"), "seed of 32 bytes"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            Validator(*arguments, tmp_path / "unused")
    with pytest.raises(InvalidInputError, match="async with"):
        wait(seats.validator(0).decide(1, b"a"))
    seats.join(0, 1, 2)
    for height, value, cause in [(0, b"a", "a height is"), (1, "a", "bytes, not str")]:
        with pytest.raises(InvalidInputError, match=cause):
            wait(seats.open[0].decide(height, value))
    with pytest.raises(InvalidInputError, match="accept is a function"):
        wait(seats.open[0].decide(1, b"a", 30))
    for arguments, cause in [
        ((1, 0, b"yes"), "value_id"),
        ((1, 0, b""), "value_id"),
        ((1.0, 0, A), "height is not an int"),
        ((1, np.int64(1), A), "round is not an int"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            seats.signers[0].vote(PREVOTE, *arguments)
    with pytest.raises(LimitExceededError, match="1 MiB"):
        wait(seats.open[0].decide(1, bytes(1 << 20 | 1)))
    assert seats.decide(1000).height == 1000
    with pytest.raises(NotFoundError, match="past height 999"):
        seats.decide(999)
    own_turns = (height for height in itertools.count(1001) if seats.committee.proposer(height, 0) == 0)
    with pytest.raises(ZeroDivisionError):
        wait(seats.open[0].decide(next(own_turns), lambda: 1 / 0))


class LyingServicer(ConsensusServicer):
    """It holds one member's key. It relays nothing true, and tells each watcher of another decision."""

    def __init__(self, host, signers):
        super().__init__(host)
        self._timeouts = pb.RoundTimeouts(propose_seconds=float("nan"), prevote_seconds=-1)
        self.signers, self.watchers = signers, itertools.count()

    def WatchCommittee(self, request, call):
        if (number := next(self.watchers)) < 3:
            yield SimpleNamespace(SerializeToString=lambda: b"\xff")
        value = b"lie %d" % number
        liar, block = self.signers[3], value_id(value)
        alone = certify([liar], block)
        borrowed = b"".join(bytes([number]) + alone.signatures[1:] for number in range(4))
        lies = [
            Certified(alone, value),
            Certified(certify([liar] * 3, block), value),
            Certified(replace(alone, signatures=borrowed), value),
            Certified(certify(members([1] * 4, "another chain")[1], block), value),
        ]
        yield pb.WatchCommitteeResponse(events=map(event_message, lies))
        yield pb.WatchCommitteeResponse(events=[pb.Event(certificate=alone._message(), value=b"other")])


def test_a_lying_service_delays_a_decision_and_splits_none(mesh, seats):
    labels, liars = {"labels": {"pool": "lying"}}, []
    seats.selection = labels

    def lying(host):
        liars.append(LyingServicer(host, seats.signers))
        return liars

    with consensus_worker(mesh, "liar", lying, limits=labels):
        seats.join(0, 1, 2)
        with pytest.raises(DeadlineExceededError):
            seats.decide(1, seconds=0.05)
        eventually(lambda: all("does not verify" in each._forgery for each in seats.open.values()))
        assert [each.next_height for each in seats.open.values()] == [1, 1, 1]
    with consensus_worker(mesh, "honest", limits=labels):
        assert seats.decide(1).value.startswith(b"from ")


def test_validators_follow_their_committee_to_a_worker_that_joins(mesh, seats, client):
    labels = {"labels": {"pool": "growing"}}
    with consensus_worker(mesh, "one", limits=labels) as one, consensus_worker(mesh, "two", limits=labels):
        chains = [members([1], f"chain {number}")[0] for number in range(32)]
        names = [client.create_committee(each, **labels) for each in chains]
        assert names == [client.create_committee(each, **labels) for each in chains]
        assert len({name.split("/")[1] for name in names}) == 2

        seats.selection = labels
        home = client.create_committee(seats.committee, **labels)
        first_choice = one.id if one.host.store_id in home else "two/CPU-0"
        client.drain(first_choice)
        eventually(lambda: client.create_committee(seats.committee, **labels) != home)
        seats.join(0, 1, 2)
        value = seats.decide(1).value
        client.drain(first_choice, undo=True)
        eventually(lambda: client.create_committee(seats.committee, **labels) == home)
        seats.leave(2)
        seats.join(3)
        assert seats.decide(1).value == value
        assert seats.decide(2)
        assert {each.committee_name for each in seats.open.values()} == {home}


@pytest.mark.parametrize("turns", range(8))
def test_a_validator_closes_in_the_moment_that_it_loses_its_worker(seats, monkeypatch, turns):
    monkeypatch.setattr(tasks, "_INSIST_SECONDS", 3600)
    looking, lost = asyncio.Event(), asyncio.Event()

    async def look_around(self):
        looking.set()
        await lost.wait()
        raise UnavailableError("the committee has moved to another worker")

    async def life():
        async with seats.validator(0):
            await looking.wait()
            lost.set()
            for _ in range(turns):
                await asyncio.sleep(0)

    async def closes():
        return (await asyncio.wait([asyncio.create_task(life())], timeout=30))[0]

    monkeypatch.setattr(link.Link, "_look_around", look_around)
    assert [each.result() for each in wait(closes())] == [None]


def test_closing_its_client_ends_a_validator_that_is_connecting_again(mesh, seats, monkeypatch):
    client = seats.client = mesh.async_client()
    seats.join(0)
    create = client._create

    async def closed_meanwhile(*arguments):
        monkeypatch.setattr(client, "_create", create)
        asyncio.get_running_loop().create_task(client.close())
        return await create(*arguments)

    monkeypatch.setattr(client, "_create", closed_meanwhile)
    mesh.operator.delete_committee(seats.open[0].committee_name)
    with pytest.raises(InvalidInputError, match="client has been closed"):
        seats.decide(1, seconds=30)


def test_a_proposer_that_is_cancelled_fails_the_call_and_one_that_is_closed_may_clean_up(
    mesh, tmp_path, monkeypatch
):
    monkeypatch.setattr(tasks, "_INSIST_SECONDS", 0.01)
    alone, proposing, cleaned = Seats(mesh, tmp_path, "alone", count=1), asyncio.Event(), []

    async def cancelled():
        (answer := asyncio.Future()).cancel()
        await answer

    async def tidy():
        try:
            proposing.set()
            await asyncio.Event().wait()
        finally:
            cleaned.append(await asyncio.sleep(0.1, True))

    async def lives():
        async with alone.validator(0) as validator:
            with pytest.raises(CallCancelledError, match="application"):
                await validator.decide(1, cancelled, timeout_seconds=60)
        async with alone.validator(0) as validator:
            with pytest.raises(DeadlineExceededError):
                await validator.decide(1, tidy, timeout_seconds=0)
            await proposing.wait()

    wait(lives())
    assert cleaned == [True]


def test_closing_its_client_ends_a_validator(mesh, seats):
    seats.client = mesh.async_client()
    seats.join(0)
    wait(seats.client.close())
    with pytest.raises(InvalidInputError, match="client has been closed"):
        seats.decide(1)
