"""Reads a model's published weights one tensor at a time, so that a build never holds all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open

from lookalike.encoders.base import Array

WEIGHTS_FILE = "model.safetensors"


class Layer(NamedTuple):
    """A linear layer's `weight`, shape (outputs, inputs), or a layer norm's, shape (outputs,), and its `bias`."""

    weight: Array
    bias: Array


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The verified files of a model, in `directory`.

    Each read maps the weights file anew, because pages of an open mapping would accumulate in resident memory.
    """

    directory: Path

    def read_tensor(self, name: str) -> Array:
        """Return the tensor called `name`."""
        with safe_open(self.directory / WEIGHTS_FILE, "numpy") as tensors:
            tensor: Array = tensors.get_tensor(name)
        return tensor

    def read_layer(self, name: str) -> Layer:
        """Return the tensors `{name}.weight` and `{name}.bias`."""
        return Layer(self.read_tensor(f"{name}.weight"), self.read_tensor(f"{name}.bias"))

    def read_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of the tensor called `name`, without reading its values."""
        with safe_open(self.directory / WEIGHTS_FILE, "numpy") as tensors:
            return tuple(tensors.get_slice(name).get_shape())

    def read_chunks(self, name: str, rows_per_chunk: int = 8192) -> Iterator[Array]:
        """Yield the matrix called `name` in consecutive chunks of at most `rows_per_chunk` rows."""
        row_count = self.read_shape(name)[0]
        for start in range(0, row_count, rows_per_chunk):
            with safe_open(self.directory / WEIGHTS_FILE, "numpy") as tensors:
                chunk = tensors.get_slice(name)[start : min(start + rows_per_chunk, row_count)]
            yield chunk
