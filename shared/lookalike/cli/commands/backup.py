"""`lookalike backup` and `restore`, which access the catalog and the file store directly."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.output import format_count, print_stderr, print_stdout
from lookalike.errors import NotFoundError, UnavailableError

if TYPE_CHECKING:
    from lookalike.settings import Settings
    from lookalike.storage.backups import BackupSummary

DataOption = Annotated[Path | None, typer.Option(help="The stack's data directory.", show_default="LOOKALIKE_DATA")]


def back_up_data(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")], data: DataOption = None
) -> None:
    """Copy every collection, key and webhook into a directory. The stack may be running."""
    from lookalike.launcher.data_directory import DataDirectory
    from lookalike.storage.backups import create_backup

    settings = _load_data_settings(data)
    if not (settings.mongodb_url or DataDirectory(settings.data).secrets.is_dir()):
        raise NotFoundError(f"No stack has run on {settings.data}. Specify its data directory with --data.")
    _run_transfer(create_backup, settings, directory, "Backed up")


def restore_data(
    directory: Annotated[Path, typer.Argument(help="The output directory of `lookalike backup`.")],
    data: DataOption = None,
) -> None:
    """Restore a backup into a new data directory or database."""
    from lookalike.storage import backups

    backups.read_manifest(directory)
    _run_transfer(backups.restore_backup, _load_data_settings(data), directory, "Restored")


def _load_data_settings(data: Path | None) -> Settings:
    """Return the settings, with `data` as the data directory if it is not None."""
    from lookalike.settings import load_settings

    return load_settings().model_copy(update={"data": data} if data else {})


def _run_transfer(
    action: Callable[..., BackupSummary], settings: Settings, directory: Path, summary_prefix: str
) -> None:
    """Run the backup or restore `action` on `directory`, and print its summary after `summary_prefix`."""
    from lookalike.cli.progress import show_progress
    from lookalike.launcher.databases import check_external_databases, open_databases
    from lookalike.storage.catalog import Catalog
    from lookalike.storage.database import CatalogError
    from lookalike.storage.files.factory import open_file_store

    check_external_databases(settings)
    try:
        with (
            open_databases(settings) as database_settings,
            closing(Catalog(database_settings)) as catalog,
            show_progress() as update_progress,
        ):
            summary = action(catalog, open_file_store(database_settings), directory, partial(update_progress, "Images"))
    except (CatalogError, OSError) as error:
        raise UnavailableError(f"The copy failed: {error}. Fix the cause and run the command again.") from error
    print_stdout(
        f"{summary_prefix} {format_count(summary.images, 'image')} "
        f"in {format_count(summary.collections, 'collection')}."
    )
    if missing_files := summary.missing_files:
        print_stderr(
            f"{format_count(len(missing_files), 'file')} could not be found, such as {missing_files[0]}. "
            "Check the file store settings."
        )
        raise typer.Exit(1)
