"""The entry point: finds the command's module, runs it, and turns errors into exit statuses."""

import errno
import gc
import importlib
import io
import os
import signal
import sys

import typer

from tiermesh.cli import start_up
from tiermesh.cli.output import say

# Each names a module that has a `command` function, or a Typer `app` of sub-commands.
_COMMANDS = (
    "demo",
    "up",
    "serve",
    "join",
    "devices",
    "top",
    "profile",
    "burn-in",
    "verify",
    "history",
    "attestation",
    "matmul",
    "hash",
    "mine",
    "conform",
    "commit",
    "graph",
    "evolve",
    "code",
    "certs",
    "revoke",
    "drain",
    "restrictions",
    "key",
    "backup",
    "restore",
    "doctor",
    "bench",
)

CHECK_FAILED = 1
BAD_INPUT = 2
NO_MESH = 3
_PIPE_CLOSED = 128 + signal.SIGPIPE
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> None:
    start_up.prepare(sys.argv[1:2])
    # Unwind as on Ctrl-C, so that a private mesh is stopped and its folder removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # For a locale that lacks a sign such as ×.
    try:
        _run_and_flush()
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _drop_output()
        say(f"tiermesh: cannot write {error.filename or 'the output'}: {error.strerror}")
        sys.exit(BAD_INPUT)


def _run_and_flush() -> None:
    try:
        _run()
    except SystemExit as ending:
        # Typer and Rich answer a closed pipe with 1, which here means a failed check.
        cut_short = isinstance(ending.__context__, BrokenPipeError)
        if (not _flushed() and not ending.code) or cut_short:
            sys.exit(_PIPE_CLOSED)
        raise


def _flushed() -> bool:
    try:
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        _drop_output()
        return False
    return True


def _drop_output() -> None:
    """Python flushes again as it ends."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _run() -> None:
    # What imports make lives to the end, so searching it for garbage, then or later, only costs time.
    gc.disable()
    from tiermesh.wire import errors

    try:
        application = _application(sys.argv[1:2])
        gc.freeze()
        gc.enable()
        application(prog_name="tiermesh")
    except errors.TiermeshError as error:
        say(f"tiermesh: {error.message}")
        if isinstance(error, errors.WrongResultError | errors.InvalidAttestationError):
            sys.exit(CHECK_FAILED)
        refused = errors.UnauthenticatedError | errors.PermissionDeniedError
        misnamed = errors.NotFoundError | errors.AlreadyExistsError
        sys.exit(BAD_INPUT if isinstance(error, errors.InvalidInputError | refused | misnamed) else NO_MESH)


def _application(first_word: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [word for word in first_word if word in _COMMANDS] or _COMMANDS:
        module = importlib.import_module(f"tiermesh.cli.{name.replace('-', '_')}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("tiermesh"))
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """One gRPC endpoint in front of GPUs that need not be taken on trust."""
