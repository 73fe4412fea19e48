"""`lookalike evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from lookalike.cli.options import DetailOption, JsonOption, ModelOption, create_client
from lookalike.cli.output import print_stderr, print_stdout, print_table
from lookalike.cli.progress import show_progress
from lookalike.errors import InvalidError
from lookalike.methods import TEXT_DESCRIPTOR, get_required_descriptors

EvaluatedMethod = Literal["hybrid", "regions", "semantic", "sectors", "wavelet"]


def evaluate_methods(
    context: typer.Context,
    directory: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="One subdirectory for each category.")
    ],
    method: Annotated[
        list[EvaluatedMethod] | None,
        typer.Option(help="A method to measure. Repeatable. By default, all."),
    ] = None,
    rank: Annotated[bool, typer.Option(help="Measure the first ranking, by category and by threshold.")] = True,
    feedback: Annotated[bool, typer.Option(help="Measure three rounds of simulated feedback.")] = True,
    text: Annotated[
        bool | None,
        typer.Option(
            "--text/--no-text",
            help="Search by category names, and by the captions in DIRECTORY/captions.tsv (file, tab, caption). "
            "By default, on with --model, or if the ranking of `hybrid` or `semantic` is measured.",
        ),
    ] = None,
    boxes: Annotated[
        bool, typer.Option("--boxes", help="Search by the boxes in DIRECTORY/boxes.csv: file,x,y,width,height.")
    ] = False,
    robustness: Annotated[bool, typer.Option("--robustness", help="Rotate, shift and rescale the queries.")] = False,
    copies: Annotated[
        bool, typer.Option("--copies", help="Search for edited copies, and count false positives.")
    ] = False,
    duplicates: Annotated[
        bool, typer.Option("--duplicates", help="Insert edited copies, and score the job that groups duplicates.")
    ] = False,
    photos: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Search with these camera photos, in subdirectories named like DIRECTORY's.",
        ),
    ] = None,
    distractor_directories: Annotated[
        list[Path] | None,
        typer.Option("--also", exists=True, help="Also index this directory, as distractors. Repeatable."),
    ] = None,
    detail: DetailOption = None,
    model: ModelOption = None,
    max_queries: Annotated[
        int, typer.Option("--queries", min=1, help="The maximum number of queries per metric.")
    ] = 500,
    output_directory: Annotated[
        Path, typer.Option("--output", help="The directory for figures.json and the plots.")
    ] = Path("evaluation"),
    as_json: JsonOption = False,
) -> None:
    """Measure how well each method finds your own images.

    The directory is indexed in a new collection, which is deleted afterwards. A result is relevant if it is in the
    query's subdirectory.
    """
    from lookalike.evaluation.plots import save_plots
    from lookalike.evaluation.runner import EvaluationPlan, run_evaluation
    from lookalike.evaluation.tables import build_tables

    needs_ranking = rank or feedback or boxes or robustness
    methods: list[str] = list(dict.fromkeys(method or get_args(EvaluatedMethod))) if needs_ranking else []
    if text is None:
        text = bool(model) or (rank and any(TEXT_DESCRIPTOR in get_required_descriptors(name) for name in methods))
    if not (needs_ranking or text or copies or duplicates or photos):
        raise InvalidError(
            "The options leave nothing to measure. Add an option such as --text, --copies, --boxes or --duplicates."
        )
    plan = EvaluationPlan(
        directory=directory,
        methods=methods,
        rank=rank,
        feedback=feedback,
        text=text,
        boxes=boxes,
        robustness=robustness,
        copies=copies,
        duplicates=duplicates,
        photos=photos,
        distractor_directories=tuple(distractor_directories or ()),
        detail=detail,
        model=model,
        max_queries=max_queries,
    )
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / "figures.json").touch()
    except OSError as error:
        raise InvalidError(
            f"Cannot write to {output_directory}: {error.strerror}. Specify another directory with --output."
        ) from None
    with show_progress() as update_progress:
        figures = run_evaluation(create_client(context), plan, update_progress)
    figures_json = json.dumps(figures, indent=2)
    (output_directory / "figures.json").write_text(f"{figures_json}\n")
    save_plots(figures, output_directory)
    for path, reason in figures["failed"].items():
        print_stderr(f"Excluded: {path}: {reason}")
    for protocol in ("category_names", "captions"):
        for query, reason in figures.get(protocol, {}).get("skipped", {}).items():
            print_stderr(f"Skipped: {query}: {reason}")
    if as_json:
        typer.echo(figures_json)
    else:
        for title, headings, rows in build_tables(figures):
            print_stdout(title)
            print_table(headings, rows)
            print_stdout("")
    print_stderr(f"The figures and plots are in {output_directory}.")
