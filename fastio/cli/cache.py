"""`fastio cache`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fastio._escaping import printable

cache = typer.Typer(
    help="Describe, verify or prune a cache folder.", no_args_is_help=True, rich_markup_mode=None
)

Folder = Annotated[Path, typer.Argument(help="The cache's folder.")]

_MAX_LISTED = 50
_MAX_SETTINGS_CHARACTERS = 400


@cache.command()
def info(
    folder: Folder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show what a cache holds."""
    from fastio.cache.sizes import size_text
    from fastio.cache.upkeep import describe

    described = describe(folder)
    if as_json:
        print(json.dumps(described, indent=2))
        return
    size = size_text(sum(store["size_bytes"] for store in described["stores"]))
    print(f"Cache format {described['version']}, {size}")
    for store in described["stores"]:
        print(
            f"{store['name']}: {store['entries']:,} entries, {size_text(store['size_bytes'])}, "
            f"{store['shards']} shard(s)"
        )
        settings = json.dumps(store["settings"]) if store["settings"] else "Its settings are lost"
        print(f"  {settings[:_MAX_SETTINGS_CHARACTERS]}")
    if corpus := described["corpus"]:
        print(
            f"Precomputed: {corpus['rows']:,} rows, {corpus['audio_seconds'] / 3600:.2f} hours at "
            f"{corpus['sample_rate']} Hz, with {printable(', '.join(corpus['outputs']))}"
        )
        if corpus["missing_rows"]:
            print(f"Unfinished: {corpus['missing_rows']:,} rows are missing")
        list_causes("Skipped", corpus["skipped"])


@cache.command()
def verify(folder: Folder) -> None:
    """Read every entry and check it. Exits with 1 if anything is damaged."""
    from fastio.cache import upkeep

    entries, faults = upkeep.verify(folder)
    print(f"{entries:,} entries read" + ("" if faults else ", all sound"))
    if faults:
        list_causes("Faults", faults, more="")
        print("`fastio cache prune` drops what is damaged; the next run computes it again.")
        raise typer.Exit(1)


@cache.command()
def prune(
    folder: Folder,
    unused: Annotated[
        bool,
        typer.Option("--unused", help="Also drop all that precompute and cached no longer use."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Drop damaged entries, older versions of changed files, and what killed runs left."""
    from fastio.cache import upkeep
    from fastio.cache.sizes import size_text

    entries, size_bytes = upkeep.prune(folder, unused=unused, dry_run=dry_run)
    print(f"{'Would drop' if dry_run else 'Dropped'} {entries:,} entries, {size_text(size_bytes)}")


def list_causes(title: str, causes: list[str], more: str = "; --json lists all") -> None:
    if causes:
        print(f"{title}: {len(causes):,}")
    for cause in causes[:_MAX_LISTED]:
        print(f"  {printable(cause)}")
    if len(causes) > _MAX_LISTED:
        print(f"  and {len(causes) - _MAX_LISTED:,} more{more}")
