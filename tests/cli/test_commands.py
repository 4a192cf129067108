"""The commands, run as a user would, against `tiermesh up` and against private meshes."""

import codecs
import gzip
import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.support import cheats
from tests.support.cli import serving, tiermesh, tiermesh_json
from tests.support.mesh import ROOT, bare_mesh, eventually, worker
from tests.support.sshd import gone
from tiermesh.client import Client
from tiermesh.client.processes import reserved_port
from tiermesh.services.prover.staged import SkippingProver

A, B = ROOT / "examples/a.npy", ROOT / "examples/b.npy"
EXPECTED = np.load(A).astype(int) @ np.load(B)

BLOCKING_CALL = """
import asyncio, signal, sys
from tiermesh.client.background import wait
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
async def call():
    print("ready now", flush=True)
    await asyncio.sleep(3600)
wait(call())
"""


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with serving(
        "up", "--port", 0, "--state-dir", state, "--split", "--backend", "cpu", "--label", "site=lab"
    ) as up:
        yield up
    assert up.returncode == 0


@pytest.fixture(scope="module")
def target(up):
    return {"TIERMESH_TARGET": up.address}


def test_up_is_ready_with_its_device_verified(target):
    (device,) = tiermesh_json("devices", "--label", "site=lab", env=target)["devices"]
    assert [device[key] for key in ("backend", "claimed_tier", "tier", "state")] == [
        "cpu",
        "basic",
        "basic",
        "ready",
    ]
    assert {"prover", "profiling"} <= set(device["services"])
    assert device["id"] in tiermesh("devices", env=target).stdout


def test_profile_shows_null_where_unknown(target):
    (profile,) = tiermesh_json("profile", env=target)["devices"]
    assert 0 < profile["memory_bytes"] <= psutil.virtual_memory().total
    assert (profile["claimed_tier"], profile["compute_capability"]) == ("basic", None)


def test_doctor_sees_a_mesh_that_answers(target):
    findings = tiermesh_json("doctor", "--backend", "cpu", env=target)["findings"]
    assert [each["status"] for each in findings if each["name"] == "mesh"] == ["ok"]


def test_the_plain_stub_example_runs(up):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/matmul_stub.py", up.address], capture_output=True, check=True
    )
    assert done.stdout.startswith(b"(321, 654) verified from local/")


def test_what_verify_prints_can_be_checked_offline(target, tmp_path):
    proved, file = tiermesh_json("verify", env=target), tmp_path / "proof.json"
    (entry,), key = proved["attestations"], proved["public_key"]
    assert (entry["verdict"], entry["tier"]) == ("passed", "basic")
    assert entry["proven_tops"] > 0
    for text in (json.dumps(proved), tiermesh("attestation", "export", env=target).stdout):
        file.write_text(text, "utf-16")  # As PowerShell redirects.
        assert tiermesh_json("attestation", "check", file, "--key", key)["valid"]
    assert (
        "expired"
        in tiermesh("attestation", "check", file, "--key", key, "--at", "2999-01-01", status=1).stderr
    )
    assert (
        "not signed by this key"
        in tiermesh("attestation", "check", file, "--key", key[::-1], status=1).stderr
    )
    file.write_text(json.dumps(proved | {"attestations": [entry | {"device": "big/GPU-1"}]}))
    assert "not for big/GPU-1" in tiermesh("attestation", "check", file, "--key", key, status=1).stderr
    history = tiermesh_json("history", entry["device"], env=target)
    assert history["checks"][0]["verdict"] == "passed"


def test_matmul_in_a_private_mesh_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    options = {"env": {"TMPDIR": str(scratch)}}
    shown = tiermesh_json(
        "matmul", A, B, "-o", tmp_path / "c", "--min-tier", "basic", "--backend", "cpu", **options
    )
    assert (shown["verified"], shown["tier"]) == (True, "basic")
    assert np.array_equal(np.load(tmp_path / "c"), EXPECTED)
    assert not list(scratch.iterdir())


def test_matmul_reads_fortran_order_and_later_npy_versions(target, tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(np.load(A)), version=(3, 0))
    tiermesh("matmul", tmp_path / "a.npy", B, "-o", tmp_path / "c.npy", env=target)
    assert np.array_equal(np.load(tmp_path / "c.npy"), EXPECTED)


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"1,2\n3,4\n", "not an .npy file"),
        (A.read_bytes()[:-5], "cut off"),
        (A.read_bytes()[:40], "cannot load"),
        (gzip.compress(A.read_bytes(), mtime=0), "gzip"),
        (saved(np.load(A), np.savez), ".npz"),
        (saved(np.array([[None]])), "objects"),
        (saved(np.zeros((2, 96))), "must be int8, but is float64"),
        (saved(np.zeros(96, np.int8)), "2 dimensions"),
        (saved(np.zeros((2, 3), np.int8)), "A is 2 × 3 and B is 96 × 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_matrix_is_named_and_the_old_output_is_kept(tmp_path, content, words):
    (tmp_path / "a.npy").write_bytes(content)
    (tmp_path / "c.npy").write_text("precious")
    assert words in tiermesh("matmul", tmp_path / "a.npy", B, "-o", tmp_path / "c.npy", status=2).stderr
    assert (tmp_path / "c.npy").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--min-tier", "gold"], 2, "unknown tier 'gold'"),
        (["--min-tier", "datacenter"], 3, "asked for min-tier datacenter; present: 1 × basic cpu"),
        (["--backend", "cuda"], 3, "asked for backend cuda"),
        (["--device", "gpu0"], 2, "not a device id"),
        (["--target", "http://x"], 2, "not an address"),
        (["-o", "/nowhere/c.npy"], 2, "cannot write"),
    ],
)
def test_matmul_exits_with_the_status_that_fits(target, tmp_path, arguments, status, words):
    assert (
        words
        in tiermesh("matmul", A, B, "-o", tmp_path / "c.npy", *arguments, env=target, status=status).stderr
    )
    assert not list(tmp_path.iterdir())


def test_no_mesh_is_status_3():
    with reserved_port() as port:
        assert "no mesh answers" in tiermesh("devices", "--target", f"127.0.0.1:{port}", status=3).stderr


def test_the_cuda_back_end_never_falls_back_and_auto_says_that_it_did():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert (
        "cuda back end is not available"
        in tiermesh("devices", "--backend", "cuda", env=hidden, status=3).stderr
    )
    (device,) = tiermesh_json("devices", env=hidden)["devices"]
    assert (device["backend"], device["tier"], bool(device["fallback_reason"])) == ("cpu", "unverified", True)


def test_verify_exits_with_zero_only_for_a_pass():
    provers = {"good": (None, 0), "liar": (SkippingProver, 1), "full": (cheats.out_of_memory("commit"), 3)}
    with bare_mesh() as mesh:
        for node, (prover, status) in provers.items():
            with worker(mesh.target, node, prover=prover) as each:
                tiermesh("verify", each.id, "--target", mesh.target, status=status)
                if not status:
                    short = tiermesh("verify", "--target", mesh.target, "--min-tier", "entry", status=1)
                    assert "proved basic, not entry" in short.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "gateway", "--listen", "0.0.0.0:0"], "needs mutual TLS"),
        (["up", "--port", 0, "--host", "0.0.0.0"], "needs mutual TLS"),
        (["serve", "prover"], "give --gateway"),
        (["serve", "tea"], "unknown service 'tea'"),
        (["serve", "gateway", "prover"], "a process of its own"),
        (["bench", "tea"], "unknown area"),
    ],
)
def test_a_process_that_cannot_start_says_why(arguments, words):
    assert words in tiermesh(*arguments, status=2).stderr


def test_a_port_that_is_taken_is_an_error(up):
    assert "the port is taken" in tiermesh("serve", "gateway", "--listen", up.address, status=2).stderr


def test_settings_come_from_file_then_variables_then_flags(up, tmp_path):
    config = tmp_path / "tiermesh.toml"
    config.write_bytes(codecs.BOM_UTF8 + b'target = "from file"\r\n')
    assert "from file" in tiermesh("devices", "--config", config, status=2).stderr
    variable = {"TIERMESH_CONFIG": str(config), "TIERMESH_TARGET": "from variable"}
    assert "from variable" in tiermesh("devices", env=variable, status=2).stderr
    tiermesh("devices", "--target", up.address, env=variable)


def test_up_restarts_a_dead_worker_and_its_children_die_with_it():
    with serving("up", "--port", 0, "--backend", "cpu") as up, Client(up.address) as client:
        children = psutil.Process(up.pid).children()
        next(child for child in children if "--all-devices" in child.cmdline()).kill()
        eventually(lambda: not client.devices())
        eventually(lambda: [device.state for device in client.devices()] == ["ready"])
        children = psutil.Process(up.pid).children()
        up.send_signal(signal.SIGKILL)
        eventually(lambda: gone(children))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(
    "waiting",
    [("-m", "tiermesh.cli", "up", "--port", 0, "--backend", "cpu"), ("-c", BLOCKING_CALL)],
    ids=["up", "a blocking call"],
)
def test_a_signal_that_another_thread_takes_ends_the_wait(waiting):
    """As one may when the process is suspended. Linux gives a signal to the thread whose id is named."""
    with serving(*waiting, command=[sys.executable]) as process:
        time.sleep(0.5)
        threads = [each.id for each in psutil.Process(process.pid).threads() if each.id != process.pid]
        os.kill(min(threads), signal.SIGTERM)
        assert process.wait(60) == 0


def test_a_worker_joins_every_gateway_and_all_devices_supervises_it():
    gateway = ("serve", "gateway", "--listen", "127.0.0.1:0")
    with serving(*gateway) as one, serving(*gateway) as two:
        flags = ("--gateway", one.address, "--gateway", two.address, "--all-devices", "--backend", "cpu")
        with (
            serving("serve", "all", *flags) as supervisor,
            Client(one.address) as first,
            Client(two.address) as second,
        ):
            eventually(lambda: first.devices() and second.devices())
            (child,) = psutil.Process(supervisor.pid).children()
            child.kill()
            eventually(lambda: not first.devices())
            eventually(lambda: first.devices() and second.devices())
        assert supervisor.returncode == 0


def test_a_benchmark_that_fails_does_not_cost_the_figures_before_it():
    script = """
from tiermesh.bench import fleet, measure
from tiermesh.cli.main import main
from tiermesh.wire.errors import WrongResultError

def run(bench):
    yield measure.result("fleet.first", "s", [1, 2, 4])
    raise WrongResultError("the peer disagrees")

fleet.run = run
main()
"""
    done = tiermesh(
        "bench", "fleet", "--backend=cpu", "--json", command=[sys.executable, "-c", script], status=1
    )
    assert "the peer disagrees" in done.stderr
    assert [(each["name"], each["value"]) for each in json.loads(done.stdout)["results"]] == [
        ("fleet.first", 2)
    ]


@pytest.mark.drill
@pytest.mark.timeout(900)
def test_every_benchmark_runs_and_gives_its_baseline():
    shown = tiermesh_json("bench", "--quick", "--backend", "cpu")
    results = {each["name"]: each for each in shown["results"]}
    assert shown["hardware"]["backend"] == "cpu"
    assert (
        results["proof.library_ratio"]["value"]
        == results["proof.tops"]["value"] / results["proof.tops"]["baseline"]
    )
    calls = results["gateway.calls_ps"]
    assert results["gateway.calls_ratio"]["value"] == calls["value"] / calls["baseline"]


@pytest.mark.parametrize(
    "arguments", [("conform", "orders.csv", "orders.bpmn"), ("graph", "pagerank", "roads.csv")]
)
def test_reading_a_table_does_not_wait_for_an_installed_pandas(arguments, target, tmp_path):
    (tmp_path / "pandas.py").write_text("import os; os._exit(77)")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    assert tiermesh_json(*arguments, env=target | {"PYTHONPATH": path}, cwd=ROOT / "examples")
