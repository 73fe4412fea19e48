"""Builds a tower's cache directory: its assets, its graph, and the fp32 output against which int8 is checked.

The loader runs this module as a subprocess, because the allocator does not return a build's memory to the system.
Its arguments are: MODEL_ID MODALITY PRECISION CHECKPOINT_DIRECTORY OUTPUT_DIRECTORY.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from lookalike.encoders.base import Array, GraphInputs, Modality, Precision, Tower
from lookalike.encoders.checkpoint import Checkpoint
from lookalike.encoders.registry import get_model_spec
from lookalike.encoders.session import Session
from lookalike.encoders.transformer import TransformerBuilder

GRAPH_FILE = "graph.onnx"
CHECK_FILE = "check.npz"
"""Holds one set of graph inputs, and their fp32 output under `EXPECTED_OUTPUT`."""
EXPECTED_OUTPUT = "expected_output"


def build_tower(tower: Tower[object], checkpoint: Checkpoint, precision: Precision, directory: Path) -> None:
    """Write all files of `tower` in `precision` to the empty `directory`."""
    tower.write_assets(checkpoint, directory)
    peaks = _calibrate_tower(tower, checkpoint, directory) if precision == "int8" else None
    builder = _create_builder(directory / GRAPH_FILE, checkpoint, peaks)
    builder.graph.save_graph([tower.define_graph(builder)])


def _calibrate_tower(tower: Tower[object], checkpoint: Checkpoint, directory: Path) -> dict[str, Array]:
    """Run the fp32 graph, write `CHECK_FILE`, and return each observed tensor's peaks, shape (channel_count,)."""
    peaks: dict[str, Array] = {}
    with TemporaryDirectory(dir=directory) as temporary_directory:
        graph_path = Path(temporary_directory, GRAPH_FILE)
        builder = _create_builder(graph_path, checkpoint, None)
        builder.graph.save_graph([tower.define_graph(builder), *builder.observed_tensors.values()])
        session = Session(graph_path, "fp32")
        for index, inputs in enumerate(tower.create_calibration_inputs(directory)):
            output, *activations = session.run_graph(inputs)
            if index == 0:
                check_arrays: GraphInputs = {**inputs, EXPECTED_OUTPUT: output}
                np.savez(directory / CHECK_FILE, allow_pickle=False, **check_arrays)
            for key, activation in zip(builder.observed_tensors, activations, strict=True):
                peaks[key] = np.maximum(peaks.get(key, 0), np.abs(activation).max(axis=0))
    return peaks


def _create_builder(graph_path: Path, checkpoint: Checkpoint, peaks: dict[str, Array] | None) -> TransformerBuilder:
    # Imported here so that a process that only loads cached graphs does not import `onnx`.
    from lookalike.encoders.onnx_writer import OnnxWriter

    return TransformerBuilder(OnnxWriter(graph_path), checkpoint, peaks)


if __name__ == "__main__":
    model_id, modality, precision, checkpoint_directory, output_directory = sys.argv[1:]
    build_tower(
        get_model_spec(model_id).towers[cast(Modality, modality)],
        Checkpoint(Path(checkpoint_directory)),
        cast(Precision, precision),
        Path(output_directory),
    )
