"""Starts the stack, adds the sample photos or the directory in `PHOTOS`, runs two searches, and keeps serving."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from demo.samples import write_photos
from lookalike import Client, LookalikeError
from lookalike.cli.commands.collections import format_reindex_hint
from lookalike.cli.commands.server import handle_stop_signals, serve_until_signal
from lookalike.encoders.loader import prepare_model
from lookalike.errors import NotFoundError, SetupError
from lookalike.launcher.stack import build_environment, run_stack
from lookalike.methods import TEXT_DESCRIPTOR, list_selectable_descriptors
from lookalike.settings import Settings, load_settings

EXECUTABLE = Path(sys.executable).with_name("lookalike")
TEXT_MODEL = "clip"


def run_command(settings: Settings, *arguments: str | Path) -> None:
    """Print and run `lookalike` with `arguments`.

    The exit status is ignored: the command reports failed images itself, and they must not stop the stack.
    """
    print(f"\n$ {shlex.join([os.path.relpath(EXECUTABLE), *map(str, arguments)])}", flush=True)
    subprocess.run([EXECUTABLE, *arguments], env=build_environment(settings), check=False)


def is_model_available(settings: Settings, model_id: str) -> bool:
    """Return whether the model `model_id` is cached or can be downloaded. Print the reason if not."""
    try:
        prepare_model(settings, model_id)
    except SetupError as error:
        print(f"\nSkipping the search by text. {error}", flush=True)
        return False
    return True


def show_searches(settings: Settings, client: Client, photo_directory: Path | None) -> None:
    """Add `photo_directory`, or else the samples, and run one search by text and one by image."""
    name = "photos" if photo_directory else "samples"
    directory = photo_directory or write_photos(settings.cache / "samples")
    existing = next((collection for collection in client.collections() if collection.name == name), None)
    has_model = is_model_available(settings, (existing and existing.model) or TEXT_MODEL)

    add_options = []
    if not has_model and existing is None:
        descriptors = list_selectable_descriptors()
        add_options = [f"--descriptor={descriptor}" for descriptor in descriptors if descriptor != TEXT_DESCRIPTOR]
    elif not has_model and existing and existing.model:
        add_options = ["--no-wait"]  # New images stay queued until the model is available.
    run_command(settings, "add", name, directory, *add_options)

    # A reindex of the user's own photos can take hours and changes their scores, so it is only suggested.
    if has_model and existing and existing.model is None and not photo_directory:
        run_command(settings, "reindex", name, "--model", TEXT_MODEL)
    if not (first_image := next(client.images(name, status="ready"), None)):
        return
    collection = client.collection(name)
    if has_model and collection.model:
        text = "a sunny day outdoors" if photo_directory else "a cup of coffee"
        run_command(settings, "search", name, "--text", text, "--limit", "5")
    elif has_model:
        print(f"\n{format_reindex_hint(name)}", flush=True)
    example = f"--id={first_image.id}" if photo_directory else directory / "motorcycle_left.jpg"
    method_options = ["--method", "regions"] if collection.model and not has_model else []
    run_command(settings, "search", name, example, *method_options, "--limit", "5")


def main() -> None:
    """Run the demo until a stop signal arrives."""
    initial_settings = load_settings()
    photo_directory = Path(name).expanduser() if (name := os.environ.get("PHOTOS")) else None
    if photo_directory and not photo_directory.is_dir():
        raise NotFoundError(
            f"PHOTOS={photo_directory} is not a directory. Set it to a directory of images, or unset it."
        )
    print("Starting Lookalike. The first start downloads MongoDB, Redis and the models.", flush=True)
    with handle_stop_signals(), run_stack(initial_settings) as settings:
        with Client(settings.url, settings.get_secret("api_key")) as client:
            show_searches(settings, client, photo_directory)
        print()
        serve_until_signal(settings)


if __name__ == "__main__":
    try:
        main()
    except LookalikeError as error:
        sys.exit(f"Error: {error}")
