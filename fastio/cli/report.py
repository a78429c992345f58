"""`fastio report`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fastio._escaping import printable
from fastio.errors import SettingError


def report(
    log: Annotated[Path, typer.Argument(help="A log of fastio.monitor; rank 0's finds the rest.")],
    html: Annotated[
        Path | None, typer.Option(help="Where the page goes; by default beside the log.")
    ] = None,
    no_html: Annotated[bool, typer.Option("--no-html", help="Write no page.")] = False,
    run: Annotated[
        int | None, typer.Option(min=1, help="Which of the log's runs; by default the longest.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what limits a training run, and write a page of plots."""
    from fastio.diagnose.page import GENERATOR_TAG, render_page
    from fastio.diagnose.runs import read_log
    from fastio.diagnose.verdicts import judge

    if html and no_html:
        raise SettingError("--html and --no-html exclude each other")
    content = read_log(log, number=run)
    verdict = judge(content)
    print(json.dumps({"version": 1, **asdict(verdict)}, indent=2) if as_json else verdict)
    if no_html:
        return
    page = html or log.with_suffix(".html")
    if page.is_file():
        with open(page, "rb") as file:
            start = file.read(200)
        if start and GENERATOR_TAG.encode() not in start:
            raise SettingError(f"{page} exists and is not a fastio report; choose another --html")
    page.write_text(render_page(log.name, content, verdict), encoding="utf-8")
    print(f"\nPlots: {printable(str(page))}", file=sys.stderr)
