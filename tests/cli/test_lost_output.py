"""A reader that leaves early, as `head` does, is no failed check. Nor is a full disk."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND

COMMIT = ["commit", "verify", "examples/commit.json", "examples/validators.json"]
pytestmark = pytest.mark.parametrize(
    "arguments", [["--version"], COMMIT, [*COMMIT, "--json"]], ids=["print", "rich", "json"]
)


def written_to(file, arguments):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run(
        [*COMMAND, *arguments], stdout=file, stderr=subprocess.PIPE, text=True, env=buffered
    )


def test_a_closed_pipe_gives_the_status_of_sigpipe_and_no_message(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = written_to(pipe, arguments)
    assert done.returncode == 141
    assert "pipe" not in done.stderr.lower()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named(arguments):
    with Path("/dev/full").open("w") as full:
        done = written_to(full, arguments)
    assert done.returncode == 2
    assert done.stderr.endswith("tiermesh: cannot write the output: No space left on device\n")
    assert "Traceback" not in done.stderr
