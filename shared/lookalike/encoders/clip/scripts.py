"""Rejects text in scripts on which CLIP was not trained. Its tokenizer accepts any bytes, so nothing else would."""

import unicodedata

from lookalike.errors import InvalidError

_LETTER_CATEGORIES = frozenset({"Lu", "Ll", "Lt", "Lo"})
_MICRO_SIGN = "µ"


def validate_latin_script(text: str) -> None:
    """Raise InvalidError if `text` has a letter outside the Latin script. Digits, symbols and emoji are accepted."""
    for character in text:
        if unicodedata.category(character) in _LETTER_CATEGORIES and not _is_latin_letter(character):
            raise InvalidError(
                f"The model `clip` supports only English in the Latin script, and the text contains {character!r}. "
                "Search in English, or create a collection with the multilingual model `siglip2`."
            )


def _is_latin_letter(letter: str) -> bool:
    # The compatibility decomposition maps forms such as "º" and full-width letters to their base letter.
    base_letter = unicodedata.normalize("NFKD", letter)[0]
    return letter == _MICRO_SIGN or unicodedata.name(base_letter, "").startswith("LATIN ")
