"""Ranking whose order does not depend on the requested depth.

The index orders candidates differently from the exact score, so a longer candidate list could change the first page.
Candidates are therefore scored in tiers of fixed sizes, each four times the previous, and no image of a later tier
outranks an image of an earlier tier: either its score is capped, or the ranking records its tier.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lookalike.imaging.arrays import Rows
from lookalike.ranking.corpus import Corpus, Ranking

_TIER_GROWTH_FACTOR = 4
_SCORE_COMPRESSION = 1e-3
_MAX_SMALL_COLLECTION_SIZE = 20_000


def get_first_tier_size(corpus: Corpus) -> int:
    """Return the candidate count of the first tier. It is lower in a large collection, where retrieval is slower."""
    return 1000 if corpus.size <= _MAX_SMALL_COLLECTION_SIZE else 400


def rank_in_tiers(
    find_candidates: Callable[[int], Rows],
    score_rows: Callable[[Rows, bool], Ranking],
    first_tier_size: int,
    depth: int,
    batch_size: int | None = None,
) -> Ranking:
    """Rank at least `depth` rows, or all if there are fewer.

    `find_candidates(count)` returns distinct rows, and fewer than `count` only if there are no more. `score_rows(rows,
    is_first_tier)` scores one or more rows, with scores of at most 1. The first tier is scored in one call. With
    `batch_size`, later tiers are scored in batches, so their scores must be independent of the other rows.
    """
    tiers: list[Ranking] = []
    ranking, candidate_count = concatenate_rankings(tiers), first_tier_size
    while True:
        candidate_rows = find_candidates(candidate_count)
        if len(rows := candidate_rows[~np.isin(candidate_rows, ranking.rows)]):
            if tiers:
                step = batch_size or len(rows)
                tier = concatenate_rankings(
                    [score_rows(rows[start : start + step], False) for start in range(0, len(rows), step)]
                )
                tiers.append(_cap_scores(tier, ranking.scores.min()))
            else:
                tiers.append(score_rows(rows, True))
            ranking = concatenate_rankings(tiers)
        # Rows with the lowest score do not count: the next tier may have equal scores, and ties break by id.
        if len(candidate_rows) < candidate_count or np.count_nonzero(ranking.scores > ranking.scores.min()) >= depth:
            return ranking
        candidate_count *= _TIER_GROWTH_FACTOR


def rank_independent_scores(
    find_candidates: Callable[[int], Rows], score_rows: Callable[[Rows], Ranking], first_tier_size: int, depth: int
) -> Ranking:
    """Rank like `rank_in_tiers`, for scores that depend on the image alone and must not be capped.

    The result has `tiers` instead. `score_rows` gets at most `first_tier_size` rows at a time.
    """
    batches: list[Ranking] = []
    tiers: list[int] = []
    ranking = concatenate_rankings(batches)
    for tier in itertools.count():
        candidate_count = first_tier_size * _TIER_GROWTH_FACTOR**tier
        candidate_rows = find_candidates(candidate_count)
        rows = candidate_rows[~np.isin(candidate_rows, ranking.rows)]
        batches += [score_rows(rows[start : start + first_tier_size]) for start in range(0, len(rows), first_tier_size)]
        tiers += [tier] * len(rows)
        ranking = concatenate_rankings(batches)
        if len(candidate_rows) < candidate_count or len(ranking.rows) >= depth:
            break
    return replace(ranking, tiers=np.array(tiers, np.int64))


def interleave_rows(row_lists: Sequence[Rows], count: int) -> Rows:
    """Return the first `count` distinct rows, taking one from each of the equally long `row_lists` in turn."""
    return deduplicate_rows(np.column_stack(row_lists).ravel(), count)


def deduplicate_rows(rows: Rows, count: int) -> Rows:
    """Return the first `count` distinct `rows`, in their order."""
    return rows[np.sort(np.unique(rows, return_index=True)[1])[:count]]


def concatenate_rankings(rankings: Sequence[Ranking]) -> Ranking:
    """Concatenate `rankings` of disjoint rows. Either all of them have boxes or none does."""
    boxes = [ranking.boxes for ranking in rankings if ranking.boxes is not None]
    return Ranking(
        np.concatenate([np.empty(0, np.int64), *(ranking.rows for ranking in rankings)]),
        np.concatenate([np.empty(0, np.float32), *(ranking.scores for ranking in rankings)]),
        np.concatenate(boxes) if boxes else None,
    )


def _cap_scores(tier: Ranking, max_score: np.float32) -> Ranking:
    """Map the scores of `tier` that exceed `max_score` to just below it, preserving their order."""
    scores = np.where(tier.scores > max_score, max_score - _SCORE_COMPRESSION * (1.001 - tier.scores), tier.scores)
    return Ranking(tier.rows, scores, tier.boxes)
