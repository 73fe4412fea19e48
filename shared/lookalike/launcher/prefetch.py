"""Downloads and prepares models: `python -m lookalike.launcher.prefetch [MODEL...]`, by default a new collection's.

The launcher runs this as a subprocess, so that it does not retain the memory that preparation allocates.
"""

import logging
import sys
from collections.abc import Iterable

from lookalike.descriptors.registry import create_generation
from lookalike.encoders.loader import prepare_model
from lookalike.errors import InvalidError, LookalikeError, SetupError
from lookalike.models import CollectionOptions
from lookalike.settings import Settings, load_settings

_WORKAROUNDS = {
    "dinov2-small": "Without it, create collections with the descriptors `sectors` and `wavelet`.",
    "clip": (
        "Search by text needs it, and so do new collections by default. "
        "Without it, create collections with the descriptors `regions`, `sectors` and `wavelet`."
    ),
}


def prefetch_models(settings: Settings, model_ids: Iterable[str]) -> bool:
    """Prepare each of `model_ids`, reporting failures on standard error. Return whether all succeeded."""
    has_succeeded = True
    for model_id in model_ids:
        try:
            prepare_model(settings, model_id)
        except (InvalidError, SetupError) as error:
            print(f"{error} {_WORKAROUNDS.get(model_id, '')}".rstrip(), file=sys.stderr)
            has_succeeded = False
    return has_succeeded


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    try:
        requested_ids = sys.argv[1:] or create_generation(CollectionOptions()).models
        sys.exit(0 if prefetch_models(load_settings(), requested_ids) else 1)
    except LookalikeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(1)
