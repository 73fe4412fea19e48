"""The Python client. It imports none of the server's libraries."""

from lookalike.client.client import Client
from lookalike.client.manifest.manifest import Manifest
from lookalike.client.polling import JobFailedError
from lookalike.client.results import Matches
from lookalike.client.upload.items import Item
from lookalike.client.upload.tracker import Progress, Report

__all__ = ["Client", "Item", "JobFailedError", "Manifest", "Matches", "Progress", "Report"]
