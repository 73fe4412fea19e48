"""The registry of descriptors, and the descriptors that each search method requires.

Classes are named by path, so that the client and the gateway can read the registry without importing them.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from lookalike.errors import ConflictError, InvalidError


@dataclass(frozen=True, slots=True)
class DescriptorEntry:
    """A descriptor's class, as `module:Class`, and whether a new collection gets it by default."""

    class_path: str
    is_default: bool = False
    accompanies: str | None = None
    """The descriptor with which a new generation gets this one. If it is set, users cannot select or search by it."""


DESCRIPTORS = {
    "regions": DescriptorEntry("lookalike.descriptors.regions.descriptor:RegionsDescriptor", is_default=True),
    "semantic": DescriptorEntry("lookalike.descriptors.semantic:SemanticDescriptor", is_default=True),
    "sectors": DescriptorEntry("lookalike.descriptors.sectors:SectorsDescriptor", is_default=True),
    "wavelet": DescriptorEntry("lookalike.descriptors.wavelet:WaveletDescriptor", is_default=True),
    "keypoints": DescriptorEntry("lookalike.descriptors.keypoints:KeypointsDescriptor", accompanies="regions"),
}
"""In order of preference. Each name that users can select is also a search method."""

DERIVED_METHODS = {"hybrid": ("regions", "semantic"), "copies": ("regions",)}
"""The methods that are not named after a descriptor, with the descriptors that they require."""

PREFERRED_METHOD = "hybrid"
TEXT_DESCRIPTOR = "semantic"
"""The descriptor that a search by text requires."""
KEYPOINT_DESCRIPTOR = "keypoints"
"""The descriptor that a watch for copies requires, and that makes `copies` fast."""


def list_selectable_descriptors(names: Iterable[str] = DESCRIPTORS) -> list[str]:
    """Return those of `names` that a collection's `descriptors` option can hold."""
    return [name for name in names if not DESCRIPTORS[name].accompanies]


def list_methods() -> list[str]:
    """Return the name of every search method."""
    return [*list_selectable_descriptors(), *DERIVED_METHODS]


def get_required_descriptors(method: str) -> tuple[str, ...]:
    """Return the names of the descriptors that `method` reads."""
    return DERIVED_METHODS.get(method, (method,))


def check_descriptors(method: str, descriptor_names: Collection[str]) -> None:
    """Raise InvalidError if `method` requires a descriptor that is not in a collection's `descriptor_names`."""
    for name in get_required_descriptors(method):
        if name not in descriptor_names:
            raise InvalidError(
                f"The method `{method}` needs the descriptor `{name}`, and this collection has only "
                f"{', '.join(descriptor_names)}. Add it with `lookalike reindex`."
            )


def list_supported_methods(descriptor_names: Collection[str]) -> list[str]:
    """Return the methods that a collection with `descriptor_names` supports. The first is its default."""
    methods = dict.fromkeys([PREFERRED_METHOD, *list_methods()])
    return [method for method in methods if all(name in descriptor_names for name in get_required_descriptors(method))]


def resolve_method(requested: str | None, descriptor_names: Collection[str], *, has_text: bool = False) -> str:
    """Return the `requested` method, or the default for a collection with `descriptor_names`.

    Raises ConflictError if the query has text and the collection cannot be searched by text. Raises InvalidError if
    the collection lacks another descriptor that the method requires, or the method does not accept text.
    """
    if has_text and TEXT_DESCRIPTOR not in descriptor_names:
        raise ConflictError(
            f"A search by `text` needs the descriptor `{TEXT_DESCRIPTOR}`, which this collection lacks. Add it with "
            '`lookalike reindex COLLECTION --model clip`, or POST …/reindex with {"model": "clip"}.'
        )
    method = requested or list_supported_methods(descriptor_names)[0]
    if has_text and TEXT_DESCRIPTOR not in get_required_descriptors(method):
        raise InvalidError(f"The method `{method}` does not accept `text`. Use `hybrid` or `semantic`.")
    check_descriptors(method, descriptor_names)
    return method
