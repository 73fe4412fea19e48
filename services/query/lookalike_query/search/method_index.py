"""The part of an index view that one search method reads."""

from dataclasses import dataclass
from functools import cached_property

from lookalike.descriptors.base import Descriptor, Features
from lookalike.descriptors.hybrid import combine_features
from lookalike.descriptors.registry import create_method_descriptor
from lookalike.methods import get_required_descriptors
from lookalike.ranking.corpus import Corpus
from lookalike.ranking.hybrid_corpus import HybridCorpus
from lookalike_query.index.base import IndexView, Selection


@dataclass(frozen=True)
class MethodIndex:
    """Presents the one or two descriptors that `method` requires as a single descriptor."""

    view: IndexView
    method: str

    @cached_property
    def descriptor(self) -> Descriptor:
        return create_method_descriptor(self.method, self.view.descriptors)

    def get_features(self, row: int) -> Features:
        """Return the stored features of the image in `row`."""
        features = [self.view.get_features(name, row) for name in get_required_descriptors(self.method)]
        return combine_features(*features) if len(features) > 1 else features[0]

    def create_corpus(self, selection: Selection) -> Corpus:
        """Return the corpus in which the images of `selection` are eligible."""
        corpora = [selection.create_corpus(name) for name in get_required_descriptors(self.method)]
        return HybridCorpus(*corpora) if len(corpora) > 1 else corpora[0]
