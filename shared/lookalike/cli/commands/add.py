"""`lookalike add`."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lookalike.cli.options import (
    CollectionArgument,
    DescriptorsOption,
    DetailOption,
    JsonOption,
    ModelOption,
    WaitOption,
    create_client,
)
from lookalike.cli.output import format_count, print_json, print_stderr, print_stdout
from lookalike.cli.parsers import parse_metadata_options
from lookalike.cli.progress import print_failure, show_progress
from lookalike.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from lookalike.client import Manifest, Progress, Report
    from lookalike.client.upload.tracker import Plan
    from lookalike.models import ConflictPolicy

_PROMPT_ID_COUNT = 20


def add_images(
    context: typer.Context,
    collection: CollectionArgument,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH", help="Images, directories, zip or tar archives, URLs, or manifests (CSV, XLSX, JSON, XML)."
        ),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Metadata for every image. Repeatable; also accepts JSON."),
    ] = None,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="A prefix for every id.", show_default=False)] = "",
    manifest: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A manifest, regardless of its suffix.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEADING=USE",
            help="Read a manifest's column as picture, pictures, id, product, version, skip, text, list, boolean, "
            "price, number (1,234.5), number-comma (1.234,5), a date in the order ymd, dmy or mdy, or a serial date.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The encoding of a manifest or of archive member names, if not UTF-8."),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet to read, if a workbook has several with images.")
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Have the server read the files at their paths, without copying.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Also upload unchanged images.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace an image from another origin that has the same id.")
    ] = False,
    keep_both: Annotated[
        bool, typer.Option("--keep-both", help="Keep such an image, and add the new one under an alternate id.")
    ] = False,
    origin: Annotated[
        str | None, typer.Option(metavar="NAME", help="Identify the source by this name, instead of its path.")
    ] = None,
    replace_metadata: Annotated[
        bool, typer.Option("--replace-metadata", help="Remove the stored metadata fields that are not given.")
    ] = False,
    recheck: Annotated[
        bool, typer.Option(help="Have the server check whether the content of each stored URL has changed.")
    ] = True,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the images that a directory or manifest added and no longer has.")
    ] = False,
    confirm_deletions: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            show_default=False,
            help="Let --prune delete up to N images although that is most of them, or their directory is empty.",
        ),
    ] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the changes, and make none.")] = False,
    descriptors: DescriptorsOption = None,
    detail: DetailOption = None,
    model: ModelOption = None,
    parallel: Annotated[int, typer.Option(min=1, max=16, metavar="N", help="The number of concurrent requests.")] = 4,
    wait: WaitOption = True,
    as_json: JsonOption = False,
) -> None:
    """Add images, and wait until they are searchable.

    Creates the collection if it does not exist. An id is the file's path relative to the specified directory.
    Unchanged images are skipped, so run it again to resume or to synchronize a directory. An image is replaced only
    from the same origin. Exits with 1 if an image failed or a conflict is unresolved, or if --prune was refused.

    \b
    Examples:
      lookalike add photos ~/Pictures
      lookalike add photos ~/Pictures --prune --dry-run
      lookalike add shop products.csv --column sku=text
    """
    from lookalike.client.image_source import is_url
    from lookalike.client.manifest.files import MANIFEST_SUFFIXES

    if replace and keep_both:
        raise typer.BadParameter("specify either --replace or --keep-both.", param_hint="--replace")
    manifest_paths = [
        source for source in sources or () if not is_url(source) and Path(source).suffix.lower() in MANIFEST_SUFFIXES
    ]
    image_sources = [source for source in sources or () if source not in manifest_paths]
    manifests = [
        _load_manifest(path, column or [], encoding or "utf-8-sig", sheet)
        for path in [*manifest_paths, *(manifest or ())]
    ]
    if not image_sources and not manifests:
        raise typer.BadParameter("specify at least one image, directory, archive, URL or manifest.", param_hint="PATH")
    common_metadata = parse_metadata_options(metadata)
    client = create_client(context)
    if (descriptors or detail or model) and not dry_run:
        client.create(collection, descriptors=descriptors or None, detail=detail, model=model)
    with _print_resume_hint_on_interrupt(), ExitStack() as progress_stack:
        update_progress = progress_stack.enter_context(show_progress())

        def resolve_conflicts(conflict_ids: list[str]) -> ConflictPolicy:
            nonlocal update_progress
            progress_stack.close()
            policy = _prompt_for_policy(conflict_ids)
            update_progress = progress_stack.enter_context(show_progress())
            return policy

        def report_progress(progress: Progress) -> None:
            update_progress("Sending", progress.sent, progress.total)
            if wait:
                update_progress("Indexing", progress.finished, progress.total)

        report = client.add(
            collection,
            image_sources,
            manifests,
            metadata=common_metadata,
            prefix=prefix,
            encoding=encoding or "utf-8",
            in_place=in_place,
            force=force,
            on_conflict="replace" if replace else "keep_both" if keep_both else resolve_conflicts,
            origin=origin,
            replace_metadata=replace_metadata,
            recheck=recheck,
            prune=prune,
            confirm_deletions=confirm_deletions,
            dry_run=dry_run,
            wait=wait,
            parallel=parallel,
            progress=report_progress,
        )
    _print_report(collection, report, as_json)
    if report.failed or report.prune_refusal:
        raise typer.Exit(1)
    if not (report.added or report.queued or report.updated or report.unchanged or report.renamed or report.deleted):
        raise NotFoundError(
            "No images were found. "
            "Lookalike reads JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF, HEIC, JPEG XL, JPEG 2000 and camera RAW."
        )


def _prompt_for_policy(conflict_ids: list[str]) -> ConflictPolicy:
    """Return the user's choice for `conflict_ids`, or `reject` if there is no terminal to ask on."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return "reject"
    print_stderr(f"Another origin has a different image under {format_count(len(conflict_ids), 'id')}:")
    for conflict_id in conflict_ids[:_PROMPT_ID_COUNT]:
        print_stderr(f"  {conflict_id}")
    if len(conflict_ids) > _PROMPT_ID_COUNT:
        print_stderr(f"  and {len(conflict_ids) - _PROMPT_ID_COUNT:,} more")
    policies: dict[str, ConflictPolicy] = {"k": "keep_both", "r": "replace", "s": "reject"}
    choice = ""
    while choice not in policies:
        choice = typer.prompt("Keep both (k), replace the stored images (r), or skip (s)?", default="s", err=True)
        choice = choice.strip().lower()[:1]
    return policies[choice]


@contextmanager
def _print_resume_hint_on_interrupt() -> Iterator[None]:
    """Print how to resume if the block is interrupted."""
    try:
        yield
    except KeyboardInterrupt:
        print_stderr(
            "Stopped. The server continues to index the uploaded images. Run the same command again to resume."
        )
        raise


def _load_manifest(path: str, column_options: list[str], encoding: str, sheet: str | None) -> Manifest:
    """Load the manifest at `path` with the `--column` values, and print its column types and warnings."""
    from lookalike.client import Manifest

    roles: dict[str, Any] = {}
    for text in column_options:
        heading, _, role = text.rpartition("=")
        if not heading:
            raise InvalidError(f"--column {text} cannot be parsed. Write it like sku=text.")
        roles[heading] = role
    manifest = Manifest(path, columns=roles, encoding=encoding, sheet=sheet)
    if manifest.columns:
        print_stderr(f"Columns of {path}: " + ", ".join(f"{name} ({role})" for name, role in manifest.columns.items()))
    for warning in manifest.warnings:
        print_stderr(f"Warning: {warning}")
    return manifest


def _print_report(collection: str, report: Report, as_json: bool) -> None:
    """Print `report` as JSON, or as its errors followed by a one-line summary."""
    if as_json:
        print_json(report)
        return
    if report.ignored:
        suffix_counts = Counter(Path(path).suffix.lower() or "no suffix" for path in report.ignored)
        summary = ", ".join(f"{count:,} {suffix}" for suffix, count in suffix_counts.most_common(6))
        hint = " To add an archive, pass its path." if suffix_counts.keys() & {".zip", ".tar", ".tgz", ".gz"} else ""
        print_stderr(f"Ignored {format_count(len(report.ignored), 'other file')}: {summary}.{hint}")
    failed_replacement_ids = set(report.failed_replacements)
    for error in report.failed:
        print_failure(error, error.id in failed_replacement_ids)
    for original_id, alternate_id in report.alternate_ids.items():
        print_stderr(f"Kept both: the new {original_id} has the id {alternate_id}.")
    if report.conflicts:
        print_stderr("To resolve the conflicts, run this again with --keep-both or --replace.")
    for skipped_id in report.skipped_deletions:
        print_stderr(f"Not deleted, because it was modified during this run: {skipped_id}")
    if report.prune_refusal:
        print_stderr(f"Nothing was pruned. {report.prune_refusal}")
    if report.plan:
        _print_plan(report, report.plan)
    counts = {
        "replacing an image with the same id": report.replaced,
        "queued": report.queued,
        "with new metadata": report.updated,
        "renamed": len(report.renamed),
        "deleted": len(report.deleted),
        "unchanged": report.unchanged,
        "in conflict": len(report.conflicts),
        "not replaced because of an error": len(failed_replacement_ids),
        "failed": len(report.failed) - len(report.conflicts) - len(failed_replacement_ids),
    }
    other_counts = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
    label = f"{collection} (dry run, nothing was changed)" if report.plan else collection
    print_stdout(f"{label}: {report.added:,} added{other_counts}.")


def _print_plan(report: Report, plan: Plan) -> None:
    """Print one line for each change of a dry run, and the number of URLs that it did not recheck."""
    renames = [f"{old_id} -> {new_id}" for old_id, new_id in report.renamed.items()]
    changes = {"add": plan.add, "replace": plan.replace, "update": plan.update, "rename": renames}
    for action, subjects in (changes | {"delete": report.deleted}).items():
        for subject in sorted(subjects):
            print_stdout(f"{action:8}{subject}")
    if plan.recheck:
        print_stderr(f"A real run would also check {format_count(len(plan.recheck), 'URL')} for new content.")
