"""Converts the DINOv2 graph that 0.1.0 cached, so that an installation without the weights can upgrade offline."""

import shutil
from pathlib import Path

import numpy as np

from lookalike.encoders.base import GraphInputs, Precision
from lookalike.encoders.build import CHECK_FILE, EXPECTED_OUTPUT, GRAPH_FILE
from lookalike.encoders.dinov2.encoder import Dinov2Preprocessor
from lookalike.encoders.dinov2.graph import POSITIONS_FILE


def find_released_graph(cache_directory: Path, precision: Precision) -> Path | None:
    """Return the path of the graph that 0.1.0 built in `precision`, or None if `cache_directory` has none."""
    graph_path = cache_directory / "model" / "ed25f3a3-3" / f"{precision}.onnx"
    return graph_path if graph_path.exists() else None


def migrate_graph(graph_path: Path, output_directory: Path) -> None:
    """Write the tower files for the graph at `graph_path` to `output_directory`. The source files are kept."""
    shutil.copyfile(graph_path, output_directory / GRAPH_FILE)
    with np.load(graph_path.with_suffix(".npz")) as arrays:
        np.save(output_directory / POSITIONS_FILE, arrays["positions"])
        inputs = Dinov2Preprocessor(arrays["positions"]).create_inputs(arrays["picture"])
        check_arrays: GraphInputs = {**inputs, EXPECTED_OUTPUT: arrays["patches"]}
    np.savez(output_directory / CHECK_FILE, allow_pickle=False, **check_arrays)
