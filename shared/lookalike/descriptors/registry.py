"""Creates descriptors and generations from the names in `lookalike.methods.DESCRIPTORS`."""

import pkgutil
from collections.abc import Mapping
from typing import Any, cast

from lookalike.descriptors.base import Descriptor
from lookalike.descriptors.hybrid import HybridDescriptor
from lookalike.descriptors.regions.descriptor import HYBRID_INPUT_SIDE, RegionsDescriptor
from lookalike.domain.records import CollectionRecord, Generation
from lookalike.encoders.base import EncoderProvider, NoEncoders
from lookalike.encoders.registry import MODELS
from lookalike.errors import InvalidError
from lookalike.methods import DESCRIPTORS, TEXT_DESCRIPTOR, get_required_descriptors
from lookalike.models import CollectionOptions


def get_default_parameters(name: str, detail: str) -> dict[str, Any]:
    """Return the parameters that a new generation stores, so that a change of defaults does not change its scores."""
    return _resolve_descriptor_class(name).get_default_parameters(detail)


def create_descriptor(name: str, parameters: Mapping[str, Any], encoders: EncoderProvider) -> Descriptor:
    """Create the descriptor `name` from stored `parameters`. `encoders` is not used until features are extracted."""
    return _resolve_descriptor_class(name).from_parameters(parameters, encoders)


def create_method_descriptor(method: str, descriptors: Mapping[str, Descriptor]) -> Descriptor:
    """Return the descriptor by which `method` ranks, given a generation's `descriptors` by name."""
    components: list[Any] = [descriptors[name] for name in get_required_descriptors(method)]
    return HybridDescriptor(*components) if len(components) > 1 else cast("Descriptor", components[0])


def create_generation(options: CollectionOptions, collection: CollectionRecord | None = None) -> Generation:
    """Return the next generation of `collection`, or a first one. An omitted option keeps its active value.

    Raises InvalidError if `options` has a `model`, and `descriptors` that do not use it.
    """
    previous = collection.active if collection else None
    uses_defaults = options.descriptors is None and (previous is None or previous.uses_default_descriptors)
    names = {*(options.descriptors or (previous.descriptors if previous else ()))}
    if uses_defaults:
        names |= {name for name, entry in DESCRIPTORS.items() if entry.is_default}
    if options.model and options.descriptors and TEXT_DESCRIPTOR not in names:
        raise InvalidError(f"`model` is {options.model!r}, but `descriptors` lacks `{TEXT_DESCRIPTOR}`, which uses it.")
    if options.model:
        names.add(TEXT_DESCRIPTOR)
    names |= {name for name, entry in DESCRIPTORS.items() if entry.accompanies in names}
    detail = options.detail or (previous.detail if previous else "normal")
    parameters = {name: get_default_parameters(name, detail) for name in DESCRIPTORS if name in names}
    if TEXT_DESCRIPTOR in names and (text_model := options.model or (previous and previous.text_model)):
        parameters[TEXT_DESCRIPTOR]["model"] = text_model
    # Existing features of the full input size are kept, so that a reindex neither repeats nor degrades them.
    has_full_size = previous and previous.descriptors.get(RegionsDescriptor.name) == {}
    if {TEXT_DESCRIPTOR, RegionsDescriptor.name} <= names and detail == "normal" and not has_full_size:
        parameters[RegionsDescriptor.name]["input_side"] = HYBRID_INPUT_SIDE
    model_ids = {create_descriptor(name, values, NoEncoders()).model_id for name, values in parameters.items()}
    return Generation(
        number=collection.next_generation_number if collection else 1,
        detail=detail,
        descriptors=parameters,
        models={
            spec.id: {"revision": spec.revision, "precision": "int8"}
            for spec in MODELS.values()
            if spec.id in model_ids
        },
        uses_default_descriptors=uses_defaults,
    )


def _resolve_descriptor_class(name: str) -> type[Descriptor]:
    """Import and return the class of the descriptor `name`. Raise InvalidError if it is not registered."""
    if name not in DESCRIPTORS:
        raise InvalidError(f"Unknown descriptor {name!r}. The descriptors are: {', '.join(DESCRIPTORS)}.")
    descriptor_class: type[Descriptor] = pkgutil.resolve_name(DESCRIPTORS[name].class_path)
    return descriptor_class
