"""Candidate selection for the copy search."""

import numpy as np

from lookalike_query.copies.candidates import select_diverse_tiles


def test_select_diverse_tiles_includes_best_tile_of_each_probe():
    first_probe_gains, second_probe_gains = [[0.9, 0.0]] * 20, [[0.0, 0.5]]
    gains = np.array(first_probe_gains + second_probe_gains, np.float32)
    assert list(select_diverse_tiles(gains, 3)) == [0, 20, 1]
