"""Collects the state of the stack for the health routes and for Prometheus."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from lookalike.messaging import heartbeat
from lookalike.messaging.broker import REDIS_OUTAGES
from lookalike.models import Backlog, Worker
from lookalike.runtime import metrics
from lookalike_gateway.context import GatewayContext

SERVICES = ("gateway", "ingest", "extract", "query", "feedback", "watch")
HISTOGRAM_LABELS = {"stage": "stage", "search": "method", "request": "operation"}
"""The label name of each duration histogram."""


def list_workers(gateway: GatewayContext) -> list[Worker]:
    """Return the workers with a current heartbeat, or an empty list during a Redis outage."""
    try:
        return heartbeat.list_workers(gateway.broker.redis)
    except REDIS_OUTAGES:
        return []


def can_search(workers: list[Worker]) -> bool:
    """Return whether `workers` includes both services that a search requires."""
    return {"query", "feedback"} <= {worker.service for worker in workers}


def list_backlogs(gateway: GatewayContext, collection_name: str | None = None) -> list[Backlog]:
    """Return the backlog of each stage, for the named collection or, if `collection_name` is None, for all."""
    lease_queues = gateway.catalog.leases.values()
    if collection_name is None:
        return [leases.get_backlog() for leases in lease_queues]
    collection = gateway.catalog.collections.find_by_name(collection_name)
    return [leases.get_backlog(collection.uid) for leases in lease_queues] if collection else []


@dataclass(frozen=True, slots=True)
class MetricsCollector:
    """Prometheus collector that reads the metrics of all services from MongoDB and Redis."""

    gateway: GatewayContext

    def collect(self) -> Iterator[Metric]:
        """Yield the backlog, worker and index lag gauges, then the duration histograms."""
        backlogs, workers = list_backlogs(self.gateway), list_workers(self.gateway)
        pending_counts = {backlog.stage: backlog.waiting for backlog in backlogs}
        ages_s = {backlog.stage: backlog.oldest_s for backlog in backlogs}
        worker_counts = {service: sum(worker.service == service for worker in workers) for service in SERVICES}
        lags = {worker.name: worker.index_lag for worker in workers if worker.index_lag is not None}
        yield _build_gauge("backlog", "Number of pending work items.", "stage", pending_counts)
        yield _build_gauge("backlog_age_seconds", "Age of the oldest pending work item.", "stage", ages_s)
        yield _build_gauge("workers", "Number of workers with a current heartbeat.", "service", worker_counts)
        yield _build_gauge("index_lag_revisions", "Revisions that a query replica has not applied.", "replica", lags)
        totals = metrics.read_totals(self.gateway.broker.redis) if workers else {}
        for name, label in HISTOGRAM_LABELS.items():
            family = HistogramMetricFamily(f"lookalike_{name}_seconds", f"Duration of each {name}.", labels=[label])
            for (_, label_value), fields in sorted(item for item in totals.items() if item[0][0] == name):
                cumulative_counts = accumulate(fields.get(str(index), 0) for index in range(len(metrics.BUCKETS_S)))
                buckets = list(zip(map(floatToGoString, metrics.BUCKETS_S), cumulative_counts, strict=True))
                family.add_metric([label_value], buckets, fields.get("sum", 0))
            yield family


def _build_gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    """Return the gauge `lookalike_<name>`, with one sample for each value of `label` in `values`."""
    family = GaugeMetricFamily(f"lookalike_{name}", description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
