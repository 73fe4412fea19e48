"""The encoder interfaces, and the record that declares a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol

from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats, Pixels

if TYPE_CHECKING:
    from lookalike.encoders.checkpoint import Checkpoint
    from lookalike.encoders.session import Session
    from lookalike.encoders.transformer import TransformerBuilder

type Precision = Literal["int8", "fp32"]
type Modality = Literal["image", "text"]
type Array = NDArray[Any]
type GraphInputs = dict[str, Array]


class ImageEncoder(Protocol):
    """Maps an image to a vector. Thread-safe, but not fork-safe: create it after any fork."""

    @property
    def precision(self) -> Precision:
        """The precision in use, which is `fp32` on a CPU whose int8 kernels are inaccurate."""

    def encode_image(self, pixels: Pixels) -> Floats:
        """Return the unit vector, shape (dimension,), of sRGB `pixels`, shape (height, width, 3), of any size."""


class TextEncoder(Protocol):
    """Maps a text into the vector space of the same model's images. Thread-safe, but not fork-safe."""

    @property
    def precision(self) -> Precision:
        """The precision in use, which is `fp32` on a CPU whose int8 kernels are inaccurate."""

    def encode_text(self, text: str) -> Floats:
        """Return the unit vector of `text`, shape (dimension,).

        Raises:
            InvalidError: `text` is empty, exceeds the token limit, or is in a script that the model does not support.
        """


class EncoderProvider(Protocol):
    """A source of encoders, which may load each on first use. Descriptors use it so that they do no I/O themselves."""

    def get_image_encoder(self, model_id: str) -> ImageEncoder:
        """Return the image encoder of the model `model_id`."""

    def get_text_encoder(self, model_id: str) -> TextEncoder:
        """Return the text encoder of the model `model_id`."""


class NoEncoders:
    """An `EncoderProvider` that always raises, for descriptors that handle only stored features and parameters."""

    def get_image_encoder(self, model_id: str) -> NoReturn:
        raise RuntimeError(f"This process loads no models, but model_id={model_id!r} was requested.")

    get_text_encoder = get_image_encoder


@dataclass(frozen=True, slots=True)
class ImagePreprocessing:
    """The conversion of an image to a model's input. The whole image is resized to a square, without cropping.

    Attributes:
        input_size: Side of the square input, in pixels. Decode images with a shorter side of at least this.
        patch_size: Side of one patch, in pixels.
        mean: Mean of each RGB channel, on a scale of 0 to 1.
        std: Standard deviation of each RGB channel, on the same scale.
    """

    input_size: int
    patch_size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class Tower[Encoder](Protocol):
    """One transformer of a model: how to build its graph, and how to wrap that graph in an encoder.

    `directory` is the tower's cache directory. Once it is built, the published files are no longer needed.
    """

    @property
    def min_int8_cosine(self) -> float:
        """The lowest cosine between int8 and fp32 outputs, on the first calibration input, that passes the check."""

    def write_assets(self, checkpoint: Checkpoint, directory: Path) -> None:
        """Write what the encoder needs besides its graph, such as embedding tables, to `directory`."""

    def create_calibration_inputs(self, directory: Path) -> list[GraphInputs]:
        """Return deterministic inputs on which to measure activations."""

    def define_graph(self, builder: TransformerBuilder) -> str:
        """Add the tower's inputs and nodes to `builder`, and return the name of its output."""

    def create_encoder(self, session: Session, directory: Path) -> Encoder:
        """Wrap `session`, which runs the tower's graph, in an encoder."""


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """A pretrained model, pinned to exact files.

    Attributes:
        id: The name in collection options and stored generations.
        repository: The Hugging Face repository.
        revision: The commit hash in `repository`.
        file_sha256: The SHA-256 hex digest of each required file, by file name.
        subdirectory: The location of those files, relative to LOOKALIKE_MODEL_FOLDER.
        dimension: The length of the model's vectors.
        license: The SPDX identifier of the weights' licence.
        preprocessing: The conversion of an image to the input of `image_tower`.
        image_tower: The image transformer.
        text_tower: The text transformer, or None for an image-only model.
    """

    id: str
    repository: str
    revision: str
    file_sha256: Mapping[str, str]
    subdirectory: str
    dimension: int
    license: str
    preprocessing: ImagePreprocessing
    image_tower: Tower[ImageEncoder]
    text_tower: Tower[TextEncoder] | None = None

    @property
    def towers(self) -> dict[Modality, Tower[object]]:
        """The model's towers, by modality."""
        towers: dict[Modality, Tower[object]] = {"image": self.image_tower}
        if self.text_tower is not None:
            towers["text"] = self.text_tower
        return towers
