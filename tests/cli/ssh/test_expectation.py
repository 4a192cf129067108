"""The H100's figures are from a real proof."""

import json
import time
from types import SimpleNamespace

import pytest

from tiermesh.checks import cards
from tiermesh.cli import verify
from tiermesh.cli.expectation import Expected
from tiermesh.cli.ssh import profiles
from tiermesh.cli.ssh.hosts import Host
from tiermesh.cli.ssh.problems import HostError
from tiermesh.cli.ssh.proving import Proofs, Visit
from tiermesh.client import Finding, InvalidInputError, Tier
from tiermesh.services.host.settings import ProofSettings

H100 = {"name": "NVIDIA H100 80GB HBM3", "proven_tops": 1264, "proven_memory_bytes": 65.3e9}


def parse(text):
    return Expected.parse(text, ProofSettings())


def gpus(*each):
    """Each stands for both a device and its check."""
    usual = {"backend": "cuda", "verdict": "passed", "tier": Tier.DATACENTER, "memory_bytes": None}
    usual |= {"full": True, "total_seconds": 2, "reason": None, "state": "ready"}
    return [SimpleNamespace(id=f"box/{n}", device=f"box/{n}", **usual | one) for n, one in enumerate(each)]


def reasons(text, *each):
    answer = parse(text).answer("box", gpus(*each), gpus(*each))
    assert answer.met == (not answer.reasons)
    return "; ".join(answer.reasons)


@pytest.mark.parametrize(
    ("text", "count", "model", "gibibytes"),
    [
        ("8x H100", 8, "h100", 80),
        ("8×H100 SXM5", 8, "h100", 80),
        ("H100 PCIe x4", 4, "h100 pcie", 80),
        ("2 x RTX 4090", 2, "rtx 4090", 24),
        ("2 rtx4090", 2, "rtx 4090", 24),
        ("4090", None, "rtx 4090", 24),
        ("4090 24 GB", None, "rtx 4090", 24),
        ("RTX 4090", None, "rtx 4090", 24),
        ("A100", None, "a100", 40),
        ("A100 80GB", None, "a100", 80),
        ("1x NVIDIA A100-SXM4-80GB", 1, "a100", 80),
        ("8x A100 (80 GB)", 8, "a100", 80),
        ("8x A100 (80 GB SXM4)", 8, "a100", 80),
        ("1x A6000", 1, "rtx a6000", 48),
    ],
)
def test_cards_are_read_as_sellers_write_them(text, count, model, gibibytes):
    expected = parse(text)
    assert (expected.count, expected.model) == (count, model)
    assert expected.least_memory_bytes == pytest.approx(0.8 * 0.7 * gibibytes * 2**30)


@pytest.mark.parametrize(
    "text", ["8x H1000", "", "8x", "RTX 4090 Laptop", "0x H100", "H100 0GB", "8x H100 640GB"]
)
def test_a_card_that_is_not_known_is_an_error(text):
    with pytest.raises(InvalidInputError, match="--expect"):
        parse(text)


def test_every_listed_card_can_be_expected():
    assert cards.MEMORY_GIB.keys() == cards.PEAK_TOPS.keys()
    assert [parse(f"2x {model}").model for model in cards.PEAK_TOPS] == list(cards.PEAK_TOPS)


def test_a_real_h100_is_one_near_or_far():
    far = H100 | {"proven_tops": 1139, "proven_memory_bytes": 64.6e9}
    assert not reasons("2x H100", H100, far)
    assert not reasons("H100", H100, H100, H100)


def test_each_shortfall_has_its_reason():
    assert reasons("8x H100", *[H100] * 7) == "it has 7 GPUs, not 8"
    assert reasons("H100", H100 | {"backend": "cpu"}) == "it has no GPU"
    assert reasons("H100", H100 | {"verdict": "late"}) == "box/0 proved nothing: it was late"
    assert reasons("H100", H100, H100 | {"proven_tops": 996}) == "box/1 proved 996 TOPS, not the 997 needed"
    assert reasons("H200", H100) == (
        "box/0 proved 65.3 GB, not the 84.8 GB needed; it calls itself NVIDIA H100 80GB HBM3"
    )
    assert "not the 48.1 GB" in reasons("A100 80GB", H100 | {"proven_memory_bytes": 40 * 2**30})


def test_a_gpu_that_got_no_turn_leaves_the_answer_open_unless_another_settles_it():
    both = gpus(H100, H100 | {"verdict": "busy"})
    assert [parse(text).answer("box", both, both).met for text in ("2x H100", "2x H200")] == [None, False]


def test_the_gpus_that_were_not_proven_count_and_leave_the_answer_open():
    both = gpus(H100, H100)
    answers = [parse(text).answer("box", both[:1], both) for text in ("2x H100", "H100", "1x H100")]
    assert [each.met for each in answers] == [None, None, False]
    assert answers[0].reasons == ["box/1 gave no proof"]
    assert verify._status(both[:1], Tier.BASIC, answers[:1]) == 3


def test_a_vulkan_worker_is_no_second_gpu_and_its_cpu_does_not_speak_for_the_card():
    vulkan = H100 | {"backend": "vulkan", "proven_tops": 0.5}
    assert not reasons("1x H100", H100, vulkan)
    answer = parse("1x H100").answer("box", gpus(vulkan), gpus(vulkan))
    assert (answer.met, "only CUDA" in answer.reasons[0]) == (None, True)


def test_a_device_that_a_mesh_knows_to_be_unhealthy_is_a_no():
    ill = gpus(H100 | {"state": "unhealthy", "state_reason": "Rows failed."})
    answer = verify.answer_in_mesh(parse("1x H100"), "box", ill, ill)
    assert (answer.met, answer.reasons) == (False, ["box/0 is unhealthy: Rows failed."])


def test_a_box_that_keeps_its_health_to_itself_gets_no_yes(capsys):
    proofs = Proofs([Visit(Host("box"), devices=gpus(H100))], gpus(H100), b"")
    assert verify.report_boxes(proofs, parse("1x H100"), Tier.BASIC, False) == 3
    assert "the health of box/0 is unknown" in capsys.readouterr().out


def test_a_slow_card_is_not_asked_for_more_memory_than_a_challenge_fills():
    assert parse("P40").least_memory_bytes < 0.56 * 15e9


@pytest.mark.parametrize(
    ("severity", "error", "status", "start"),
    [
        ("warning", None, 0, "yes: box proved 1x H100"),
        ("critical", None, 1, "no: box did not prove 1x H100\n  box/0 is unhealthy: Rows failed."),
        ("notice", "dropped", 3, "unknown: box was not examined"),
        ("notice", "no_driver", 1, "no: box"),
    ],
)
def test_health_and_failures_decide_the_answer_and_the_status(capsys, severity, error, status, start):
    devices = gpus(H100 | {"name": "\x1b[2J[bold]H100"})
    finding = Finding("remapped_rows", severity, "Rows failed.", "Ask for another.")
    visit = Visit(Host("box"), error and HostError(error), devices=devices, findings={"box/0": [finding]})
    assert verify.report_boxes(Proofs([visit], devices, b""), parse("1x H100"), Tier.BASIC, False) == status
    shown = capsys.readouterr().out
    assert f"{severity} box/0: Rows failed. Ask for another." in shown
    assert f"\n{start}" in shown
    assert "?[2J[bold]H100" in shown


def test_a_cached_profile_lasts_an_hour_and_only_in_its_own_format(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    began = time.time()
    profiles.save("box/0", {"name": "H100"})
    for age, kept in ((3500, {"name": "H100"}), (3700, None)):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda age=age: began + age)
            assert profiles.load("box/0") == kept
    (path,) = tmp_path.rglob("*.json")
    for text in (json.dumps(json.loads(path.read_text()) | {"version": 2}), "{", "[]"):
        path.write_text(text)
        assert profiles.load("box/0") is None
