"""Meshes for tests: real gateway and verification processes, and workers that a test can tamper with."""

import asyncio
import contextlib
import os
import threading
import time
import urllib.request
from dataclasses import replace
from pathlib import Path
from unittest import mock

import grpc
from prometheus_client.parser import text_string_to_metric_families

from tiermesh.client import local_mesh
from tiermesh.client.background import wait
from tiermesh.kernels import proof
from tiermesh.kernels.runtime import open_device
from tiermesh.services.host.settings import Settings
from tiermesh.services.host.worker import Worker, load_services
from tiermesh.services.prover.worker import ProverServicer

ROOT = Path(__file__).parents[2]
WITH_EXAMPLE = {
    "PYTHONPATH": ":".join(filter(None, [str(ROOT / "examples/service"), os.getenv("PYTHONPATH")]))
}
#: Proofs of a few milliseconds.
SMALL = {"min_k": 1024, "light_seconds": 0.005, "full_seconds": 0.005}


def eventually(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def bare_mesh(*, proof=None, routing=None, certs=None, state_dir=None, coordinator=False, **settings):
    """A gateway that routes as a deployed one does, verification that checks when asked, and no worker."""
    settings["proof"] = SMALL | (proof or {})
    settings["routing"] = {"allow_unverified": False} | (routing or {})
    settings.setdefault("log_level", "error")
    return local_mesh(
        services=(),
        coordinator=coordinator,
        settings=settings,
        environment=WITH_EXAMPLE,
        certs=certs,
        state_dir=state_dir,
    )


@contextlib.contextmanager
def running(process):
    """Runs a process's async context on the background loop, for the length of the block."""
    entered, leave, result = threading.Event(), asyncio.Event(), []

    async def hold():
        try:
            async with process() as value:
                result.append(value)
                entered.set()
                await leave.wait()
        finally:
            entered.set()

    async def start():
        return asyncio.create_task(hold())

    async def stop():
        leave.set()
        await task

    task = wait(start())
    try:
        entered.wait()
        if result:
            yield result[0]
    finally:
        wait(stop())


@contextlib.contextmanager
def worker(
    target, node, *, prover=None, services=(), uuid="CPU-0", device=None, tops=None, joins=True, **settings
):
    """A worker in this process, on a real socket. `prover` replaces the proof's arithmetic."""
    device = device or open_device("cpu")
    plugins = [*load_services(())[1:], *(s if callable(s) else load_services([s])[-1] for s in services)]
    if not any(getattr(service, "replaces_prover", False) for service in services):
        plugins.append(lambda host: [ProverServicer(host, prover or proof.prepare)])
    # The device may be a fixture that later tests share.
    with mock.patch.object(device, "info", replace(device.info, uuid=uuid)):
        made = Worker(
            Settings(**{"gateways": [target], "node": node, "drain_seconds": 0} | settings), plugins, device
        )
        # The same on every machine, so that challenges are too.
        made.host.claim.tops = tops or 0.05
        with running(made.running) as process:
            if joins:
                eventually(process.ready.is_set)
            made.address, made.id, made.ready = process.address, f"{node}/{uuid}", process.ready
            yield made


def channel(target):
    """What a user of plain stubs has."""
    return grpc.insecure_channel(str(target), [("grpc.enable_http_proxy", 0)])


def reason(error):
    """The ErrorInfo reason of a plain stub's error, read by the standard library for it."""
    from google.rpc import error_details_pb2
    from grpc_status import rpc_status

    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(error).details[0].Unpack(info)
    assert info.domain == "tiermesh"
    return info.reason


def device_of(client, device_id):
    return next((device for device in client.devices() if device.id == device_id), None)


def scrape(port):
    """What Prometheus would read there. Nothing, while the port is closed."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        text = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    except OSError:
        return []
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
