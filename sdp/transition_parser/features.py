"""Feature templates: Table 1 of the supplement to Hershcovich et al. (2018).

A node address is a position (`s0` is the stack top, `b0` the buffer front, `u` a candidate endpoint
of a remote edge), followed by steps to the leftmost or rightmost child (l, r) or parent (L, R).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdp.transition_parser.state import make_record_dtype

PAPER_FEATURES = {
    "s0": "wtdencpT#^$xhqyPCIEMN",
    "s1": "wtdencT#^$xhyN",
    "s2": "wtdencT#^$xhy",
    "s3": "wtdencT#^$xhyN",
    "b0": "wtdncT#^$hPCIEMN",
    "b1 b2 b3": "wtdncT#^$",
    "s0l s0r s1l s1r s0ll s0lr s0rl s0rr s1ll s1lr s1rl s1rr": "wenc#^$",
    "s0L s0R s1L s1R b0L b0R": "wen#^$",
    "s0→s1 s0→b0": "xd",
    "s1→s0 b0→s0": "x",
    "s0→b0 b0→s0": "e",
    "a0 a1": "eA",
    "state": "r",
}

#: For bottom-up parsing: a unit has no parent yet, and is represented by its yield's endpoints.
SPAN_FEATURES = {
    "s0": "wtdencpT#^$xhqyCIN<>",
    "s1": "wtdencT#^$xhyCN<>",
    "s2": "wtdencT#^$xhy",
    "s3": "e",
    "b0": "wtdncT#^$hN",
    "s0l s0r s1r": "wenc#^$",
    "s1l s2l s2r b0l s0ll s0lr s0rl s0rr s1ll s1lr s1rl s1rr": "e",
    "s0→s1 s0→b0": "d",
    "a0 a1": "eA",
    "state": "r",
}
FEATURE_TABLES = {"paper": PAPER_FEATURES, "spans": SPAN_FEATURES}

#: The features of each endpoint of a candidate remote edge.
REMOTE_ENDPOINT_FEATURES = {"u": "we<>hC", "uL": "we", "ul ur uLl uLr uLL": "e"}

#: Features of the head terminal. Its token vector encodes all of them, and is read once, as `w`.
TOKEN_VECTOR_CODES = "wtdT#^$"

#: The value type of each other feature, by subject and code. `extraction` relies on this order.
CODES = {
    ("node", "w"): "token",  # the head terminal
    ("node", "<"): "token",  # the first token of the yield
    ("node", ">"): "token",  # the last token of the yield
    ("node", "e"): "label",  # of the first incoming edge
    ("node", "n"): "label",  # of the node itself
    ("node", "c"): "category",  # of that label
    ("node", "p"): "punctuation",  # the first between the head terminals of s0 and s1
    ("node", "q"): "number",  # of such punctuation tokens
    ("node", "x"): "number",  # gap type
    ("node", "y"): "number",  # of tokens in the gaps
    ("node", "h"): "number",  # height
    ("node", "P"): "number",  # of parents
    ("node", "C"): "number",  # of children
    ("node", "I"): "number",  # of implicit children
    ("node", "E"): "number",  # of remote children
    ("node", "M"): "number",  # of remote parents
    ("node", "N"): "number",  # the head terminal's position in a named entity
    ("edge", "x"): "number",  # 1 if it exists
    ("edge", "e"): "label",
    ("edge", "d"): "number",  # dependency distance between the head terminals
    ("action", "A"): "transition",
    ("action", "e"): "label",
    ("state", "r"): "number",  # the node ratio
}
VALUES = ("token", "label", "category", "punctuation", "transition", "number")

AREAS, STEPS = "sbu", " lrLR"
NODE_ADDRESS_DTYPE = make_record_dtype("area", "depth", "step", "next_step")
#: `first` and `second` index the node addresses. For an action, `first` is 0 for the latest.
COLUMN_DTYPE = make_record_dtype("code", "first", "second")


class Feature(NamedTuple):
    subject: str
    code: str

    @property
    def key(self) -> tuple[str, str]:
        kind = "edge" if "→" in self.subject else "action" if self.subject[0] == "a" else "node"
        return ("state" if self.subject == "state" else kind), self.code

    @property
    def value_type(self) -> str:
        return CODES[self.key]


class FeatureTemplates(NamedTuple):
    """A feature table as arrays for Numba kernels."""

    addresses: np.ndarray
    columns: np.ndarray
    resolved_nodes: np.ndarray  # scratch buffer: the node at each address


@dataclass(frozen=True)
class FeatureSet:
    """The columns of a feature matrix, grouped in the order of `VALUES`."""

    columns: tuple[Feature, ...]

    @classmethod
    def build_from_table(cls, table: Mapping[str, str], node_labels: bool = True) -> "FeatureSet":
        """Build the columns of `table`, omitting features n and c unless `node_labels`."""
        features = (
            Feature(subject, code)
            for subjects, codes in table.items()
            for subject in subjects.split()
            for code in codes
            if node_labels or code not in "nc"
        )
        extracted = (
            each for each in features if each.key in CODES or each.code not in TOKEN_VECTOR_CODES
        )
        return cls(tuple(sorted(extracted, key=lambda each: VALUES.index(each.value_type))))

    @cached_property
    def counts(self) -> dict[str, int]:
        return {value: sum(each.value_type == value for each in self.columns) for value in VALUES}

    @cached_property
    def node_indices(self) -> np.ndarray:
        """For each column, the index of the node address that it describes, or -1."""
        nodes = list(dict.fromkeys(f.subject for f in self.columns if f.key[0] == "node"))
        return np.array(
            [nodes.index(f.subject) if f.subject in nodes else -1 for f in self.columns]
        )

    def compile_templates(self) -> FeatureTemplates:
        """Return new templates. They contain a scratch buffer, so threads must not share them."""
        addresses: dict[str, int] = {}
        columns = []
        for feature in self.columns:
            kind, names = feature.key[0], feature.subject.split("→")
            if kind in ("node", "edge"):
                first, second = (addresses.setdefault(names[n], len(addresses)) for n in (0, -1))
            else:
                first = second = int(feature.subject[1]) if kind == "action" else 0
            columns.append((list(CODES).index(feature.key), first, second))
        return FeatureTemplates(
            np.array([_parse_node_address(name) for name in addresses], NODE_ADDRESS_DTYPE),
            np.array(columns, COLUMN_DTYPE),
            np.zeros(len(addresses), np.int32),
        )


def _parse_node_address(name: str) -> tuple[int, ...]:
    depth, steps = (0, name[1:]) if name[0] == "u" else (int(name[1]), name[2:])
    return AREAS.index(name[0]), depth, *map(STEPS.index, steps.ljust(2))
