"""`lookalike duplicates`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from lookalike.cli.options import CollectionArgument, JsonOption, YesOption, confirm_action, create_client
from lookalike.cli.output import format_count, print_json, print_json_list, print_stderr, print_stdout, print_table
from lookalike.cli.progress import wait_with_progress
from lookalike.errors import ConflictError, NotFoundError

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.models import DuplicateGroup, Duplicates


def find_duplicates(
    context: typer.Context,
    collection: CollectionArgument,
    use_last_run: Annotated[
        bool, typer.Option("--last", help="Use the groups of the last run, and start no new one.")
    ] = False,
    should_delete: Annotated[
        bool, typer.Option("--delete", help="Delete the `identical` and `same` images, after a preview and a prompt.")
    ] = False,
    accept_conflicts: Annotated[
        bool, typer.Option("--accept-conflicts", help="Also delete in groups where a metadata value would be lost.")
    ] = False,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Group a collection's duplicates, and optionally delete them.

    Each group has an image to keep. The others are `identical` to it (the same bytes), the `same` image
    re-encoded or resized, or a `partial` overlap. Exits with 1 if the run failed or a group was not deleted.
    """
    from lookalike.client.polling import check_job

    client = create_client(context)
    if not use_last_run:
        wait_with_progress(client, client.find_duplicates(collection), "Comparing")
    result = client.get_duplicates(collection)
    if result.job is None:
        raise NotFoundError(f"{collection} has not been searched for duplicates. Run this again without --last.")
    for error in result.job.errors:
        print_stderr(f"Not compared: {error.id}: {error.error}")
    if as_json and not should_delete:
        print_json(result)
    check_job(result.job)
    if not (as_json or should_delete):
        _print_groups(result.groups)
    print_stderr(_summarize_run(collection, result))
    if should_delete:
        _delete_groups(client, collection, result.groups, accept_conflicts, skip_confirmation, as_json)


def _summarize_run(collection: str, result: Duplicates) -> str:
    """Return a one-line summary of `result`, which states whether it is incomplete."""
    from lookalike.client.polling import is_job_finished

    summary = f"{format_count(len(result.groups), 'group')} of duplicates in {collection}"
    if result.job and not is_job_finished(result.job):
        return f"Incomplete: job {result.job.id} is still running. Earlier runs found {summary}."
    if unchecked_count := result.unchecked + (result.job.counts.failed if result.job else 0):
        return (
            f"Incomplete: {format_count(unchecked_count, 'image')} not checked. Among the others there are {summary}."
        )
    return f"{summary}."


def _print_groups(groups: Sequence[DuplicateGroup], *, is_deletion_plan: bool = False) -> None:
    """Print the images and metadata conflicts of `groups`. A deletion plan goes to standard error, with the prompt."""
    from lookalike.client.duplicates import select_deletable

    rows = []
    for group_number, group in enumerate(groups, 1):
        deletable_ids = {image.id for image in select_deletable(group)}
        for image in group.images:
            action = ("delete" if image.id in deletable_ids else "keep") if is_deletion_plan else ""
            rows.append(
                (group_number, action, image.relation, f"{image.width}×{image.height}", f"{image.bytes:,}", image.id)
            )
    print_table(["group", "action", "relation", "pixels", "bytes", "id"], rows, to_stderr=is_deletion_plan)
    for group in groups:
        _print_metadata_conflicts(group)


def _print_metadata_conflicts(group: DuplicateGroup) -> None:
    """Print each metadata value that deleting the duplicates of `group` would lose."""
    for conflict in group.metadata_conflicts:
        lost_value, retained_value = (
            json.dumps(value, ensure_ascii=False) for value in (conflict.value, conflict.kept_value)
        )
        print_stderr(
            f"Metadata conflict: deleting {conflict.id} loses {conflict.field}={lost_value}; "
            f"{group.keep} gets {retained_value}."
        )


def _delete_groups(
    client: Client,
    collection: str,
    groups: Sequence[DuplicateGroup],
    accept_conflicts: bool,
    skip_confirmation: bool,
    as_json: bool,
) -> None:
    """Print the deletion plan, request confirmation and delete. The exit code is 1 if a group is skipped."""
    from lookalike.client.duplicates import select_deletable

    selected_groups = []
    skipped_count = 0
    for group in filter(select_deletable, groups):
        if group.metadata_conflicts and not accept_conflicts:
            _print_metadata_conflicts(group)
            print_stderr(f"Skipped the group of {group.keep}. Edit its metadata, or pass --accept-conflicts.")
            skipped_count += 1
        else:
            selected_groups.append(group)
    if selected_groups:
        _print_groups(selected_groups, is_deletion_plan=True)
        image_count = len({image.id for group in selected_groups for image in select_deletable(group)})
        confirm_action(
            f"Permanently delete {format_count(image_count, 'image')}? Their metadata moves to the kept images.",
            skip_confirmation,
        )
    results = []
    deleted_ids: set[str] = set()
    for group in selected_groups:
        # An image may be in several groups.
        remaining_images = [image for image in group.images if image.id == group.keep or image.id not in deleted_ids]
        try:
            result = client.delete_duplicates(
                collection, group.model_copy(update={"images": remaining_images}), accept_conflicts=accept_conflicts
            )
        except ConflictError as error:
            print_stderr(f"Skipped the group of {group.keep}. {error}")
            skipped_count += 1
        else:
            results.append(result)
            deleted_ids.update(result.deleted)
    if as_json:
        print_json_list("deletions", results)
    else:
        print_stdout(f"Deleted {format_count(len(deleted_ids), 'image')}.")
    if skipped_count:
        raise typer.Exit(1)
