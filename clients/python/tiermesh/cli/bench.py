"""`tiermesh bench`."""

import importlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from tiermesh.bench import AREAS
from tiermesh.cli import options
from tiermesh.cli.output import figure, plain, print_json, print_table, working
from tiermesh.services.host.settings import load_settings
from tiermesh.wire.errors import InvalidInputError, NoDeviceError

if TYPE_CHECKING:
    from tiermesh.bench.measure import Result


def command(
    areas: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AREA]...", help=f"Any of {', '.join(AREAS)}. Default: all."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Few and small samples: shows only that it runs.")
    ] = False,
    backend: options.BackendChoice = None,
    json: options.Json = False,
) -> None:
    """Measure this machine in a private mesh, each figure beside a baseline from the same run."""
    from tiermesh.bench.measure import Bench, hardware
    from tiermesh.kernels.runtime import BackendUnavailableError, open_device

    if unknown := [area for area in areas or () if area not in AREAS]:
        raise InvalidInputError(f"unknown area {unknown[0][:40]!r}: use {', '.join(AREAS)}")
    try:
        bench = Bench(open_device(load_settings(backend=backend).backend), quick)
    except BackendUnavailableError as error:
        raise NoDeviceError(f"the back end is not available: {error}") from None
    results: list[Result] = []
    try:
        for area in areas or AREAS:
            with working(f"Measuring {area}"):
                results.extend(importlib.import_module(f"tiermesh.bench.{area}").run(bench))
    finally:  # A whole run takes many minutes, which a late failure or Ctrl-C should not cost.
        if results:
            _show(hardware(bench.device), results, json)


def _show(machine: dict[str, object], results: list["Result"], json: bool) -> None:
    if json:
        print_json({"hardware": machine, "results": [asdict(result) for result in results]})
        return
    print(plain(", ".join(f"{key}: {value}" for key, value in machine.items() if value)))
    print_table(
        ("Name", "Value", "Unit", "Spread", "Baseline", "Baseline is"),
        [
            (r.name, figure(r.value), r.unit, figure(r.spread), figure(r.baseline), r.baseline_name)
            for r in results
        ],
    )
