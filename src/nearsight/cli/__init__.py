"""The command line: the only code that prints. A command imports what it needs when it runs."""

import functools
import io
import logging
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from nearsight.cli.commands import COMMANDS
from nearsight.cli.options import flattened
from nearsight.core.errors import InputError, SolverError
from nearsight.core.notes import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main() -> None:
    """Run the command that `sys.argv` gives."""
    # Our own threads fill the cores, so starting BLAS's would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("nearsight").handlers = [_NoteHandler()]
    app(prog_name="nearsight")


class _NoteHandler(logging.Handler):
    """Looks up stderr for each note, since a progress bar takes it over."""

    def emit(self, record: logging.LogRecord) -> None:
        print("note:", record.getMessage(), file=sys.stderr)


def with_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    """Give our errors one line, and an error in the user's own code its traceback."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        try:
            command(**flags)
            sys.stdout.flush()
        except InputError as error:
            _stop(BAD_INPUT, f"error: {error}")
        except SolverError as error:
            _stop(FAILED, f"error: {error}")
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except MemoryError as error:
            _stop(FAILED, f"error: out of memory. {error}")
        except Exception as error:
            if (shown := _users_traceback(error)) is not None:
                _stop(FAILED, shown)
            if not isinstance(error, OSError) or isinstance(error, BrokenPipeError):
                raise
            _drop_unwritten_output()
            place = f"use {error.filename}" if error.filename else "write the output"
            _stop(FAILED, f"error: cannot {place}: {error.strerror or error}")

    return run


def _stop(code: int, message: str) -> NoReturn:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    raise typer.Exit(code)


def _drop_unwritten_output() -> None:
    """Keep Python from failing again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _users_traceback(error: Exception) -> str | None:
    package = str(Path(__file__).parents[1])
    libraries = ("<", package, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    level = error.__traceback__
    while level and level.tb_frame.f_code.co_filename.startswith(libraries):
        level = level.tb_next
    if level is None and not isinstance(error, SyntaxError):
        return None
    return "".join(traceback.format_exception(type(error), error, level)).rstrip()


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("nearsight", version("nearsight"))
        raise typer.Exit


class _HelpInSections(TyperCommand):
    """Lists flags under the headings of their groups, without the time that Rich takes to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {}
        for flag in self.get_params(ctx):
            heading = getattr(flag, "rich_help_panel", None) or "Options"
            heading = "Arguments" if flag.param_type_name == "argument" else heading
            sections.setdefault(heading, []).append(flag.get_help_record(ctx))
        for heading in sorted(sections, key=lambda name: name != "Arguments"):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    app.command(cls=_HelpInSections)(with_exit_codes(flattened(command)))


@app.callback()
def nearsight(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Solve Markov decision processes, and find the planning discount that earns most."""
