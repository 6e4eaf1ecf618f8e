"""Symbolic semantic memory (section 7.4.4): weighted links between indices."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from snn_tb._utils import validation
from snn_tb.errors import InputError


class Link(NamedTuple):
    """A weight b of Eq. 8. With the source None it is the target's offset, which applies after any index."""

    source: str | None
    relation: str
    target: str
    weight: float


class Links:
    """The links of a model, iterable as `Link` tuples and stored as one array per field.

    Attributes
    ----------
    relations
        The distinct relation names, in order of first occurrence.
    relation
        Each link's position in `relations`.
    source, target
        The positions of each link's indices. The source of an offset is the number of indices.
    weight
        Each link's weight.
    """

    def __init__(self, links: Iterable[Any], get_index: Callable[[str], int], n_indices: int) -> None:
        self._links, self._n_indices = tuple(map(_validate_link, links)), n_indices
        self.relations = tuple(dict.fromkeys(link.relation for link in self._links))
        relation_ids = {relation: relation_id for relation_id, relation in enumerate(self.relations)}
        self.relation = np.array([relation_ids[link.relation] for link in self._links], int)
        self.source = np.array([n_indices if link.source is None else get_index(link.source) for link in self], int)
        self.target = np.array([get_index(link.target) for link in self._links], int)
        padded_weights = [0, *(link.weight for link in self)]  # `validate_array` rejects an empty list.
        self.weight = validation.validate_array("A link's weight", padded_weights, [1], "a number")[1:]
        keys: set[tuple[Any, ...]] = set()
        for link in self._links:
            if link[:3] in keys:
                raise InputError(f"The link {link[:3]} is given twice. Give it once, with one weight.")
            keys.add(link[:3])
        coordinates = self.relation * (n_indices + 1) + self.source, self.target
        self._matrix = sparse.csr_array((self.weight, coordinates), (len(relation_ids) * (n_indices + 1), n_indices))

    def __iter__(self) -> Any:
        return iter(self._links)

    def __len__(self) -> int:
        return len(self._links)

    def find_active(self, relation: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the mask of the links that have each case's relation and source, of shape (cases, links)."""
        return (self.relation == relation[:, None]) & (self.source == source[:, None])

    def compute_logits(self, relation: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Compute b₀ + bₛ of Eq. 8, of shape (cases, indices), from each case's relation and source."""
        row_offset = relation * (self._n_indices + 1)
        return (self._matrix[row_offset + source] + self._matrix[row_offset + self._n_indices]).toarray()


def _validate_link(link: Any) -> Link:
    if isinstance(link, str) or not isinstance(link, Iterable) or len(link := tuple(link)) != len(Link._fields):
        raise InputError(f"A link must be (source, relation, target, weight), not {link!r}.")
    source, relation, target, weight = link
    source = None if source is None else validation.validate_name("A link's source", source)
    relation = validation.validate_name("A link's relation", relation)
    return Link(source, relation, validation.validate_name("A link's target", target), weight)
