"""The `uniflow_train` command. Each verb imports what it needs, so that help is quick and extras stay optional."""

import os
import signal
import sys
from collections.abc import Callable

import typer

from uniflow_core.common.errors import UniflowError, is_out_of_memory, missing_module, printable
from uniflow_train.cli import coverage, evaluation, installation, learning, recordings, stores, tracks

app = typer.Typer(
    help="LiDAR scene flow, offline: estimate, count, map, export, convert, simulate, label, train and evaluate.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_VERBS: dict[str, Callable[..., None]] = {
    "demo": recordings.demo,
    "predict": recordings.predict,
    "tracks": tracks.tracks,
    "map": recordings.static_map,
    "export": recordings.export,
    "view": recordings.view,
    "info": installation.info,
    "warm-up": installation.warm_up,
    "simulate": stores.simulate,
    "convert": stores.convert,
    "export-bag": stores.export_bag,
    "label": learning.label,
    "train": learning.train,
    "adapt": learning.adapt,
    "evaluate": evaluation.evaluate,
    "coverage": coverage.coverage,
}
for _name, _verb in _VERBS.items():
    app.command(_name)(_verb)


def main() -> None:
    """Run the command line, turning what the user can fix into one line."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # Unwind, so that drafts are removed.
    try:
        _run()
    except UniflowError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {missing_module(error, 'install uniflow_ros there with its `train` extra')}")
    except BrokenPipeError:  # Nobody reads on, as after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        _exit_if_interrupted(error)
        if is_out_of_memory(error):
            sys.exit("error: memory ran out: free some, or use smaller clouds, a smaller batch or fewer workers")
        if isinstance(error, OSError):
            sys.exit(f"error: {printable(str(error))}: check the path, its permissions, the disk and its free space")
        raise


def _run() -> None:
    try:
        app(prog_name="uniflow_train")
    finally:
        print(end="", flush=True)  # At the interpreter's exit, a failure would be too late to handle.


def _exit_if_interrupted(error: BaseException | None) -> None:
    """A signal that comes within compiled code leaves it as the cause of a SystemError."""
    while error := error and (error.__cause__ or error.__context__):
        if isinstance(error, KeyboardInterrupt):
            sys.exit(128 + signal.SIGINT)
        if isinstance(error, SystemExit) and error.code:
            sys.exit(error.code)
