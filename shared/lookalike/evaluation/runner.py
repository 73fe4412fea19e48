"""Runs an evaluation in a temporary collection."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lookalike.client import Client
from lookalike.errors import ForbiddenError, InvalidError, NotFoundError
from lookalike.evaluation.captions import CAPTIONS_FILE, read_captions
from lookalike.evaluation.dataset import Dataset
from lookalike.evaluation.metrics import Metrics
from lookalike.evaluation.protocols import ProgressCallback, Protocols, measure_duplicates
from lookalike.methods import TEXT_DESCRIPTOR, get_required_descriptors
from lookalike.models import Detail, Method, TextModel


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationPlan:
    """The dataset, methods and protocols of an evaluation.

    `also` lists directories of distractors: images that are indexed too, and are never relevant.
    """

    directory: Path
    methods: list[Method]
    rank: bool = True
    feedback: bool = True
    text: bool = False
    boxes: bool = False
    robustness: bool = False
    copies: bool = False
    duplicates: bool = False
    photos: Path | None = None
    distractor_directories: tuple[Path, ...] = ()
    detail: Detail | None = None
    model: TextModel | None = None
    max_queries: int = 500


def run_evaluation(client: Client, plan: EvaluationPlan, report_progress: ProgressCallback) -> Metrics:
    """Index `plan.directory` in a new collection, run the protocols in `plan`, and delete the collection."""
    has_captions = plan.text and (plan.directory / CAPTIONS_FILE).exists()
    dataset = Dataset.from_directory(plan.directory, allow_flat=has_captions)
    if not dataset.has_categories:
        plan = replace(plan, methods=[])
    photos = Dataset.from_directory(plan.photos) if plan.photos else None
    # Reject invalid files before indexing.
    if plan.boxes:
        dataset.read_boxes()
    if has_captions:
        read_captions(dataset)
    key = client.keys.current()
    if key.role != "admin" or key.collection:
        raise ForbiddenError("An evaluation creates and deletes a collection. Use the server's admin key.")
    collection_name = f"evaluate-{uuid.uuid4().hex[:12]}"
    methods = [*plan.methods, "copies"] if plan.copies or plan.duplicates or photos else plan.methods
    descriptors = [descriptor for method in methods for descriptor in get_required_descriptors(method)]
    if plan.text or plan.model:
        descriptors.append(TEXT_DESCRIPTOR)
    try:
        collection = client.create(
            collection_name, descriptors=dict.fromkeys(descriptors), detail=plan.detail, model=plan.model
        )
        for index, distractor_directory in enumerate(plan.distractor_directories):
            report_progress(f"Indexing {distractor_directory.name}", 0, 1)
            client.add(collection_name, distractor_directory, prefix=f"also-{index}/")
        report = client.add(
            collection_name,
            dataset.paths,
            progress=lambda progress: report_progress("Indexing", progress.finished, progress.total),
        )
        errors_by_path = {str(dataset.paths[failure.id]): failure.error for failure in report.failed}
        dataset = dataset.exclude_images(failure.id for failure in report.failed)
        if len(dataset.paths) < 2:
            raise InvalidError(
                f"{plan.directory} has fewer than two readable images. Add images to its subdirectories."
            )
        protocols = Protocols(dataset, partial(client.search, collection_name), plan.max_queries, report_progress)
        metrics: Metrics = {"images": len(dataset.paths), "failed": errors_by_path, "model": collection.model}
        metrics |= _run_search_protocols(protocols, plan, photos)
        if plan.text and dataset.has_categories:
            metrics["category_names"] = protocols.measure_category_names()
        if has_captions:
            metrics["captions"] = protocols.measure_captions(read_captions(dataset))
        if plan.duplicates:  # Last, because it adds images.
            metrics["duplicates"] = measure_duplicates(
                client, collection_name, dataset, plan.max_queries, report_progress
            )
        return metrics
    finally:
        with suppress(NotFoundError):
            client.drop(collection_name)


def _run_search_protocols(protocols: Protocols, plan: EvaluationPlan, photos: Dataset | None) -> Metrics:
    """Run the protocols that `plan` enables, other than search by text and duplicate grouping."""
    metrics: Metrics = {"methods": {}}
    for method in plan.methods:
        method_metrics = protocols.measure_ranking(method) if plan.rank else {}
        if plan.feedback:
            method_metrics["feedback"] = protocols.measure_feedback(method)
        if plan.boxes:
            method_metrics["box"] = protocols.measure_boxes(method)
        if plan.robustness:
            method_metrics["robustness"] = protocols.measure_robustness(method)
        metrics["methods"][method] = method_metrics
    if plan.copies:
        metrics["copies"] = protocols.measure_copies()
    if photos:
        metrics["photos"] = protocols.measure_photos(photos)
    return metrics
