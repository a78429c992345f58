"""The `fastio` command. Commands import their work when they run, to keep `--help` quick."""

import sys
from typing import Annotated

import typer

from fastio.cli.bench import bench
from fastio.cli.cache import cache
from fastio.cli.inspect import inspect
from fastio.cli.precompute import precompute
from fastio.cli.report import report
from fastio.cli.terminal import printable
from fastio.errors import FastioError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(inspect)
app.command()(precompute)
app.add_typer(cache, name="cache")
app.command()(bench)
app.command()(report)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        from fastio import _core

        print(f"fastio {version('fastio')}, SIMD level {_core.simd_level()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast, exact data loading for speech training."""


def main() -> None:
    try:
        app(prog_name="fastio")
    except (FastioError, OSError) as error:
        sys.exit(f"fastio: {printable(str(error))}")
