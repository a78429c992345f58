"""The `fastio` command. Commands import their work when they run, to keep `--help` quick."""

import io
import re
import sys
import warnings
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fastio.cli.bench import bench
from fastio.cli.cache import cache
from fastio.cli.index import index
from fastio.cli.inspect import inspect
from fastio.cli.messages import escaping_usage_errors, message_of
from fastio.cli.precompute import precompute
from fastio.cli.report import report
from fastio.errors import FastioError, SettingError


class _Commands(TyperGroup):
    """Typer's own errors quote the arguments, which are escaped here."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with escaping_usage_errors():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with escaping_usage_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(inspect)
app.command()(index)
app.command()(precompute)
app.add_typer(cache, name="cache")
app.command()(bench)
app.command()(report)


def _show_version(asked: bool) -> None:
    if asked:
        from fastio.cli.version import describe_installation

        print(describe_installation())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            help="Show the version, SIMD level and back ends.",
        ),
    ] = False,
) -> None:
    """Fast, exact data loading for speech training."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # So a closed pipe or a full disk shows inside the command, and not as Python exits.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        _refuse_empty(sys.argv[1:])
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="fastio")
    except (FastioError, OSError) as error:
        _drop_unwritable_output()
        sys.exit(f"fastio: {message_of(error)}")


def _refuse_empty(arguments: list[str]) -> None:
    """An empty path would mean the current folder, and an empty name the default."""
    for before, argument in zip(["fastio", *arguments], arguments, strict=False):
        if re.fullmatch(r"(--[a-z0-9-]+=)?", argument):
            raise SettingError(
                f"the value after {argument or before} is empty; is a shell variable unset?"
            )


def _show_warning(message: Warning | str, *_where: object, **_output: object) -> None:
    print(f"fastio: warning: {message_of(message)}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Otherwise Python tries to write it again as it exits, and reports that too."""
    try:
        print(end="", flush=True)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
