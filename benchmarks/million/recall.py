"""Measures the recall and latency of the local index, FAISS's flat index and Qdrant Edge against exact search."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import qdrant_edge as qdrant

from benchmarks.million.building import FILTERS, generate_metadata
from benchmarks.speed.meters import Results, compute_medians, compute_percentiles
from lookalike.domain.filters import parse_filter
from lookalike.imaging.arrays import Floats, Rows
from lookalike_query.index.local.filter_index import Bitmap
from lookalike_query.index.local.vector_space import VectorSet
from lookalike_query.index.local.view import GLOBAL_VECTORS, REGION_VECTORS, LocalView, VectorKind

TOP_K = 20
QDRANT_PARAMETERS = qdrant.SearchParams(quantization=qdrant.QuantizationSearchParams(rescore=True, oversampling=2))
QDRANT_FILTERS = {
    "all": None,
    "10%": qdrant.Filter(must=[qdrant.FieldCondition("shelf", match=qdrant.MatchValue(3))]),
    "0.1%": qdrant.Filter(must=[qdrant.FieldCondition("price", range=qdrant.RangeFloat(gte=500, lt=501))]),
}


def compute_exact_distances(vectors: VectorSet, queries: Floats, batch_size: int = 2048) -> Floats:
    """Return the squared distances, shape (queries, rows), minus each query's squared norm."""
    distances = np.empty((len(queries), vectors.row_count), np.float32)
    for start in range(0, vectors.row_count, batch_size):
        indices, offsets = vectors.get_vector_indices(np.arange(start, min(start + batch_size, vectors.row_count)))
        batch = vectors.decode_vectors(vectors.array[indices[0] : indices[-1] + 1])
        batch_distances = np.vecdot(batch, batch) - 2 * queries @ batch.T
        distances[:, start : start + batch_size] = (
            batch_distances if vectors.starts is None else np.minimum.reduceat(batch_distances, offsets[:-1], 1)
        )
    return distances


def evaluate_search(
    find_nearest: Callable[[Floats, int], Rows], queries: Floats, query_rows: Rows, distances: Floats, mask: Bitmap
) -> Results:
    """Return latency percentiles and mean recall at `TOP_K` among the rows in `mask`, without a query's own row."""
    durations_s, found_rows, recalls, eligible_rows = [], [], [], np.flatnonzero(mask)
    find_nearest(queries[-1], TOP_K + 1)
    for query in queries:
        start_time = time.perf_counter()
        found_rows.append(find_nearest(query, TOP_K + 1))
        durations_s.append(time.perf_counter() - start_time)
    for rows, query_row, query_distances in zip(found_rows, query_rows, distances, strict=True):
        other_rows = eligible_rows[eligible_rows != query_row]
        expected_rows = other_rows[np.argpartition(query_distances[other_rows], TOP_K)[:TOP_K]]
        recalls.append(np.isin(expected_rows, rows[rows != query_row][:TOP_K]).mean())
    return compute_percentiles(durations_s) | {"recall": float(np.mean(recalls))}


def search_view(view: LocalView, name: str, kind: VectorKind, filter_name: str, query: Floats, count: int) -> Rows:
    """Parse and evaluate the filter `filter_name`, and search one vector space under it."""
    source = FILTERS[filter_name]
    corpus = view.select_images(source and parse_filter(source)).create_corpus(name)
    return (corpus.find_nearest_regions if kind == REGION_VECTORS else corpus.find_nearest)(query, count)


def measure_recall(view: LocalView, query_rows: Rows, qdrant_directory: Path, round_count: int) -> Results:
    """Evaluate each vector space under each of `FILTERS`, and Qdrant if `qdrant_directory` exists, then FAISS."""
    masks = {name: view.select_images(source and parse_filter(source)).mask for name, source in FILTERS.items()}
    shard = qdrant.EdgeShard.load(str(qdrant_directory)) if qdrant_directory.exists() else None
    row_by_point, figures = _get_row_by_point(view), {}

    def search_shard(filter_name: str, query: Floats, count: int) -> Rows:
        request = qdrant.SearchRequest(
            qdrant.Query.Nearest(query.tolist()), count, filter=QDRANT_FILTERS[filter_name], params=QDRANT_PARAMETERS
        )
        return row_by_point[[point.id for point in shard.search(request)]]

    # FAISS reuses the vectors, queries and distances of the last space.
    for name, kind, rows in [
        ("regions", REGION_VECTORS, query_rows[:30]),
        ("sectors", GLOBAL_VECTORS, query_rows[:50]),
        ("wavelet", GLOBAL_VECTORS, query_rows[:50]),
        ("semantic", GLOBAL_VECTORS, query_rows[:50]),
        ("regions", GLOBAL_VECTORS, query_rows),
    ]:
        vectors = view.get_vector_set(name, kind)
        queries = vectors.decode_vectors(vectors.array[rows if vectors.starts is None else vectors.starts[rows]])
        distances = compute_exact_distances(vectors, queries)
        engines = {f"{name} {kind}": partial(search_view, view, name, kind)}
        if shard and (name, kind) == ("regions", GLOBAL_VECTORS):
            engines["qdrant edge"] = search_shard
        for filter_name, mask in masks.items():
            rounds = [
                {
                    f"{engine}, filter {filter_name}": evaluate_search(
                        partial(search, filter_name), queries, rows, distances, mask
                    )
                    for engine, search in engines.items()
                }
                for _ in range(round_count)
            ]
            figures |= compute_medians(rounds)
    if shard:
        shard.close()
    flat_index = faiss.IndexFlatL2(queries.shape[1])
    flat_index.add(vectors.decode_vectors(vectors.array))

    def search_flat_index(query: Floats, count: int) -> Rows:
        return flat_index.search(query[None], count)[1][0]

    flat_figures = evaluate_search(search_flat_index, queries[:40], query_rows[:40], distances[:40], view.live_mask)
    return figures | compute_medians([{"faiss flat, filter all": flat_figures}])


def build_qdrant_shard(view: LocalView, output_directory: Path) -> None:
    """Index the global vectors of `regions` with the default HNSW, int8 codes, and both metadata fields indexed."""
    staging_directory = Path(tempfile.mkdtemp(dir=output_directory.parent, prefix=output_directory.name))
    vectors, row_by_point = view.get_vector_set("regions", GLOBAL_VECTORS), _get_row_by_point(view)
    config = qdrant.EdgeConfig(
        qdrant.EdgeVectorParams(vectors.array.shape[1], qdrant.Distance.Dot),
        quantization_config=qdrant.ScalarQuantizationConfig(qdrant.ScalarType.Int8),
        wal_enabled=False,
    )
    shard = qdrant.EdgeShard.create(str(staging_directory), config)
    for field, schema in (("shelf", qdrant.PayloadSchemaType.Integer), ("price", qdrant.PayloadSchemaType.Float)):
        shard.update(qdrant.UpdateOperation.create_field_index(field, schema))
    for start in range(0, len(row_by_point), 2000):
        rows = row_by_point[start : start + 2000]
        pairs = enumerate(zip(rows, vectors.decode_vectors(vectors.array[rows]).tolist(), strict=True), start)
        points = [
            qdrant.Point(point_id, vector, generate_metadata(view.get_id(row))) for point_id, (row, vector) in pairs
        ]
        shard.update(qdrant.UpdateOperation.upsert_points(points))
    shard.optimize()
    shard.close()
    staging_directory.rename(output_directory)


def _get_row_by_point(view: LocalView) -> Rows:
    """Return the row of each Qdrant point. Points are numbered in id order, which is stable across index rebuilds."""
    return np.array(sorted(view.list_rows().tolist(), key=view.get_id))
