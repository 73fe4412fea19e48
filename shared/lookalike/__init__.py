"""Lookalike: self-hosted image search. `from lookalike import Client` talks to a server."""

from importlib import import_module
from typing import TYPE_CHECKING

from lookalike.errors import LookalikeError

if TYPE_CHECKING:
    from lookalike.client import Client, Item, JobFailedError, Manifest

__all__ = ["Client", "Item", "JobFailedError", "LookalikeError", "Manifest"]


def __getattr__(name: str) -> object:
    # Every service and `lookalike --help` import this package, and should not pay for the client.
    if name in __all__:
        return getattr(import_module("lookalike.client"), name)
    raise AttributeError(f"module 'lookalike' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
