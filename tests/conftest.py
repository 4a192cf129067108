import os
import signal
from pathlib import Path

import pytest

from tiermesh.kernels.runtime import BackendUnavailableError, open_device


@pytest.fixture(scope="session")
def gpu():
    try:
        return open_device("cuda")
    except BackendUnavailableError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session")
def cpu():
    return open_device("cpu")


@pytest.fixture(scope="session")
def vulkan():
    try:
        return open_device("vulkan")
    except BackendUnavailableError as error:
        pytest.skip(f"needs a Vulkan adapter: {error}")


@pytest.fixture(params=["cpu", "vulkan", "gpu"])
def workflow_device(request):
    """Runs one test body on every back end of the workflow families."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """Runs one test body on every back end."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("TIERMESH_TEST_DATA"):
        pytest.skip("needs public test data: set TIERMESH_TEST_DATA")
    return Path(os.environ["TIERMESH_TEST_DATA"])


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    if figures := [value for report in reports for key, value in report.user_properties if key == "figure"]:
        terminalreporter.section("figures from the fault drills")
        terminalreporter.line("\n".join(figures))


@pytest.fixture(scope="session", autouse=True)
def _state_outside_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


def pytest_configure():
    # A developer's own settings, such as TIERMESH_TARGET, would send the tests' commands to a real mesh.
    for name in [
        name for name in os.environ if name.startswith("TIERMESH_") and name != "TIERMESH_TEST_DATA"
    ]:
        del os.environ[name]
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if item.path.parent.name == "faults":
        item.add_marker("drill")
    chosen = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if "gpu" in [*item.fixturenames, *(value for value in chosen if isinstance(value, str))]:
        item.add_marker("gpu")
