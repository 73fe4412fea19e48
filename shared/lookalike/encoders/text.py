"""The text side of an image-text model: validation, tokenization and a memory-mapped token table."""

import shutil
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.encoders.base import GraphInputs, Precision
from lookalike.encoders.checkpoint import Checkpoint
from lookalike.encoders.session import Session
from lookalike.encoders.transformer import TransformerBuilder
from lookalike.errors import InvalidError
from lookalike.imaging.arrays import Floats, l2_normalize
from lookalike.models import MAX_TEXT_LENGTH

TOKENIZER_FILE = "tokenizer.json"

_TOKENS_FILE = "tokens.npy"
_POSITIONS_FILE = "positions.npy"
_TOKENS_TENSOR = "text_model.embeddings.token_embedding.weight"
_POSITIONS_TENSOR = "text_model.embeddings.position_embedding.weight"
_CALIBRATION_TEXTS = (
    "two children fly a yellow kite on a windy beach at sunset",
    "bicycle",
    "green wool coat",
    "aerial view of a railway bridge, with 3 barges below it.",
    "a close-up photograph of an old woman who is reading a newspaper in her kitchen while a cat sleeps on the table",
    'poster with the words "summer sale 50%"',
    "ein leuchtturm im nebel",
    "crème brûlée 🍓",
)


@dataclass(frozen=True, slots=True)
class TextTower:
    """A `Tower` that maps a text to one vector.

    Attributes:
        add_layers: Maps zero-mean embeddings, shape (token_count, width), to the output, shape (1, dimension).
        min_int8_cosine: See `Tower`.
        validate_text: Raises InvalidError for text that this model cannot represent.
    """

    add_layers: Callable[[TransformerBuilder, str], str]
    min_int8_cosine: float
    validate_text: Callable[[str], None] | None = None

    def write_assets(self, checkpoint: Checkpoint, directory: Path) -> None:
        """Write the tokenizer, the position table and the float16 token table, shape (vocabulary_size, width)."""
        shutil.copyfile(checkpoint.directory / TOKENIZER_FILE, directory / TOKENIZER_FILE)
        np.save(directory / _POSITIONS_FILE, checkpoint.read_tensor(_POSITIONS_TENSOR))
        with (directory / _TOKENS_FILE).open("wb") as file:
            header = {"descr": "<f2", "fortran_order": False, "shape": checkpoint.read_shape(_TOKENS_TENSOR)}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in checkpoint.read_chunks(_TOKENS_TENSOR):
                file.write(chunk.astype("<f2").tobytes())

    def create_calibration_inputs(self, directory: Path) -> list[GraphInputs]:
        """Return the inputs for a fixed set of texts."""
        preprocessor = TextPreprocessor(directory, self.validate_text)
        return [preprocessor.create_inputs(text) for text in _CALIBRATION_TEXTS]

    def define_graph(self, builder: TransformerBuilder) -> str:
        """Map `embeddings`, shape (token_count, width), to the text's vector, shape (1, dimension)."""
        _, width = builder.checkpoint.read_shape(_TOKENS_TENSOR)
        embeddings = builder.graph.add_input("embeddings", np.float32, ["token_count", width])
        return self.add_layers(builder, builder.add_mean_subtraction(embeddings))

    def create_encoder(self, session: Session, directory: Path) -> PooledTextEncoder:
        """Wrap `session` in an encoder."""
        return PooledTextEncoder(session, TextPreprocessor(directory, self.validate_text))


class TextPreprocessor:
    """Converts text to graph inputs, using the assets in `directory` and the model's own `validate_text`."""

    def __init__(self, directory: Path, validate_text: Callable[[str], None] | None) -> None:
        # Imported here so that a process that encodes only images does not load it.
        from tokenizers import Tokenizer

        # The tokenizer file sets the padding: none for CLIP, and to the full length for SigLIP 2.
        self._tokenizer = Tokenizer.from_file(directory / TOKENIZER_FILE).compile()
        self._token_table = np.load(directory / _TOKENS_FILE, mmap_mode="r")
        self._position_table = np.load(directory / _POSITIONS_FILE)
        self._validate_text = validate_text

    def create_inputs(self, text: str) -> GraphInputs:
        """Return the sum of the token and position embeddings of `text`, shape (token_count, width)."""
        text = _normalize_text(text)
        if self._validate_text is not None:
            self._validate_text(text)
        # With `encode_special_tokens`, a literal "<eos>" in the text is not a control token.
        token_ids = self._tokenizer.encode(text, encode_special_tokens=True).ids
        token_count, max_token_count = len(token_ids), len(self._position_table)
        if token_count > max_token_count:
            raise InvalidError(
                f"The text has {token_count} tokens, over the model's limit of {max_token_count}. "
                "A token is a word or part of one. Shorten the text."
            )
        return {"embeddings": self._token_table[token_ids] + self._position_table[:token_count]}


class PooledTextEncoder:
    """The `TextEncoder` of a `TextTower`."""

    def __init__(self, session: Session, preprocessor: TextPreprocessor) -> None:
        self._session = session
        self._preprocessor = preprocessor
        self.precision: Precision = session.precision

    def encode_text(self, text: str) -> Floats:
        """Return the unit vector of `text`, shape (dimension,). Raise InvalidError if `text` is not valid."""
        (output,) = self._session.run_graph(self._preprocessor.create_inputs(text))
        return l2_normalize(output[0])


def _normalize_text(text: str) -> str:
    """Return `text` in NFC and lower case, with single spaces. Raise InvalidError if it is empty or malformed."""
    if len(text) > MAX_TEXT_LENGTH:
        raise InvalidError(f"The text has {len(text):,} characters, over the limit of {MAX_TEXT_LENGTH:,}. Shorten it.")
    categories = {unicodedata.category(character) for character in text}
    if "Cs" in categories:
        raise InvalidError("The text contains an unpaired surrogate. Send valid Unicode.")
    if categories <= {"Cc", "Cf", "Zs", "Zl", "Zp"}:
        raise InvalidError("The text is empty. Give at least one word to search for.")
    return " ".join(unicodedata.normalize("NFC", text).lower().split())
