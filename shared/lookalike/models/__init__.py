"""The request and response schemas of the HTTP API, shared by the gateway and the client."""

from lookalike.models.access import *
from lookalike.models.base import *
from lookalike.models.collections import *
from lookalike.models.duplicates import *
from lookalike.models.images import *
from lookalike.models.jobs import *
from lookalike.models.search import *
from lookalike.models.sources import *
from lookalike.models.status import *
from lookalike.models.watches import *
