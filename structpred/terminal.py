"""Shared command-line behaviour: help, JSON output, signals and one-line error messages."""

import atexit
import gc
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Annotated

import typer

from structpred.files import InputError, escape_control_characters

_INTERRUPTED_EXIT_CODE = 130  # the shell's status for a command ended by Ctrl-C
_TERMINATION_SIGNALS = [item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")]


def create_app(summary: str) -> typer.Typer:
    """Create a Typer application with `-h` and `--version`, and no subcommands yet."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    option = typer.Option("--version", callback=_print_version, help="Print the version.")

    @app.callback(help=summary)
    def declare_options(version: Annotated[bool, option] = False) -> None:
        pass

    return app


def run_app(app: Callable[[], object]) -> None:
    """Run a command. Bad input and failed file operations print one line and exit with 1."""
    atexit.register(gc.freeze)  # collecting Numba's or torch's objects would only delay the exit
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page lacks ³, and some labels
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _handle_termination_signals(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app()
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Prevent a second error in the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except InputError as error:
        _fail_with_message(str(error))
    except OSError as error:
        _fail_with_message(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail_with_message("out of memory")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, which removes temporary files, and then exit.

    A second signal terminates immediately. An ignored signal, as under `nohup`, stays ignored.
    """
    handled_signals = [
        item for item in _TERMINATION_SIGNALS if signal.getsignal(item) == signal.SIG_DFL
    ]
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for signal_number in handled_signals:
        signal.signal(signal_number, raise_interrupt)
    try:
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])  # so that the parent process sees the cause


def print_escaped(text: object, file: IO[str] | None = None) -> None:
    """Print `text`, which may quote a file, with its control characters escaped."""
    print(escape_control_characters(str(text)), file=file, flush=True)


def print_json(result: object) -> None:
    """Print one line of JSON, with NaN and infinities as `null`."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None)), flush=True)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # slow to load

        print("structpred", version("structpred"))
        raise typer.Exit


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_escaped(f"warning: {message}", file=sys.stderr)


def _fail_with_message(message: str) -> None:
    print_escaped(f"error: {message}", file=sys.stderr)
    sys.exit(1)
