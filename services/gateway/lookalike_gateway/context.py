"""The dependencies of a gateway process."""

from dataclasses import dataclass
from typing import Self

from lookalike.ingestion.bulk_operations import BulkService
from lookalike.ingestion.http_fetcher import Fetcher
from lookalike.ingestion.reindexing import ReindexService
from lookalike.ingestion.scanning.service import SourceService
from lookalike.ingestion.submission import SubmissionService
from lookalike.messaging.broker import Broker
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.factory import open_file_store
from lookalike_gateway.admission import Admission
from lookalike_gateway.rate_limits import RateLimiter
from lookalike_gateway.request_body import BodyReader
from lookalike_gateway.signed_urls import UrlSigner


@dataclass(frozen=True, slots=True)
class GatewayContext:
    """The stores and services that route handlers use."""

    settings: Settings
    catalog: Catalog
    files: FileStore
    broker: Broker
    submissions: SubmissionService
    sources: SourceService
    bulk: BulkService
    reindexing: ReindexService
    fetcher: Fetcher
    url_signer: UrlSigner
    body_reader: BodyReader
    rate_limiter: RateLimiter
    admission: Admission

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Connect to the stores in `settings` and wire the services. Called once per process."""
        # Authentication and thumbnail signatures both use `api_key`, which until here may hold a client's key.
        settings = settings.model_copy(update={"api_key": settings.require_admin_key()})
        catalog, files, broker = Catalog(settings), open_file_store(settings), Broker(settings)
        submissions = SubmissionService(settings, catalog, files, broker)
        admission = Admission(settings)
        return cls(
            settings=settings,
            catalog=catalog,
            files=files,
            broker=broker,
            submissions=submissions,
            sources=SourceService(settings, catalog, files, broker, submissions),
            bulk=BulkService(settings, catalog, broker, submissions),
            reindexing=ReindexService(catalog),
            fetcher=Fetcher(settings),
            url_signer=UrlSigner(settings.get_secret("api_key"), settings.thumbnail_link_s),
            body_reader=BodyReader(settings, admission),
            rate_limiter=RateLimiter(broker.redis),
            admission=admission,
        )
