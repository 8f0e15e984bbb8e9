"""Each scheme's constraints as data, and their encoding as flags that forbid actions."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sdp.conversion.amr_conversion import is_constant_label
from sdp.conversion.bilexical import NON_TOP_LABEL, TOP_LABEL
from sdp.graphs.dag import HEAD, PUNCTUATION, TERMINAL, Scheme
from sdp.transition_parser.state import IS_ROOT, IS_TOKEN, IS_UNIT

#: The one edge label of an unlabelled task.
UNLABELLED = "_"
#: Unit flags. IS_LEAF: only terminal and punctuation children are allowed. HAS_BRANCH: it has a
#: child of another type. HAS_HEAD: it has a head edge or a terminal edge.
IS_LEAF, HAS_BRANCH, HAS_HEAD = 8, 16, 32
_FIRST_GROUP_FLAG = 64

#: Patterns of AMR frames, names and numbers. All other node labels form a fourth category.
_CATEGORY_PATTERNS = (r".+-\d\d+", r'name|".*"', r"[-+]?\d[\d.,/:]*")
CATEGORY_COUNT = len(_CATEGORY_PATTERNS) + 1


@dataclass(frozen=True)
class SchemeConstraints:
    #: The labels allowed on root edges (empty for any), and whether they are forbidden elsewhere.
    root_labels: Collection[str] = ()
    only_at_root: bool = False
    #: Label groups, each allowed on at most one outgoing, or one incoming, edge of a unit.
    unique_outgoing: Sequence[Collection[str]] = ()
    unique_incoming: Sequence[Collection[str]] = ()
    #: The labels of edges into units with only terminal and punctuation children.
    leaf_labels: Collection[str] = ()
    needs_head: bool = False
    allows_unattached_tokens: bool = False
    allows_root_terminals: bool = False
    parallel_edges: bool = False

    def compute_edge_flags(self, label: str) -> tuple[int, int, int, int]:
        """Return the parent, child, forbidden parent and forbidden child flags of an edge."""
        if label == UNLABELLED:
            return HAS_HEAD, 0, 0, 0
        group_flags = [
            _FIRST_GROUP_FLAG << index
            for index in range(len(self.unique_outgoing) + len(self.unique_incoming))
        ]
        parent_flags = sum(
            flag
            for flag, group in zip(group_flags, self.unique_outgoing, strict=False)
            if label in group
        )
        child_flags = sum(
            flag
            for flag, group in zip(group_flags[::-1], self.unique_incoming, strict=False)
            if label in group
        )
        forbidden_parent_flags = parent_flags | self._get_forbidden_parent_flags(label)
        forbidden_child_flags = child_flags | (IS_UNIT if label == TERMINAL else IS_TOKEN)
        if label in (HEAD, TERMINAL):
            parent_flags |= HAS_HEAD
        if label not in (TERMINAL, PUNCTUATION):
            parent_flags = parent_flags | HAS_BRANCH
            forbidden_parent_flags = forbidden_parent_flags | IS_LEAF
        if label in self.leaf_labels:
            child_flags = child_flags | IS_LEAF
            forbidden_child_flags = forbidden_child_flags | HAS_BRANCH
        return parent_flags, child_flags, forbidden_parent_flags, forbidden_child_flags

    def _get_forbidden_parent_flags(self, label: str) -> int:
        if label == TERMINAL:
            return 0 if self.allows_root_terminals else IS_ROOT
        if label in self.root_labels:
            return IS_UNIT if self.only_at_root else 0
        return IS_ROOT if self.root_labels else 0


SCHEME_CONSTRAINTS: dict[Scheme, SchemeConstraints] = {
    "ucca": SchemeConstraints(
        root_labels={"H", "L", "F", "G", PUNCTUATION},
        unique_outgoing=[{"P", "S"}],
        unique_incoming=[{"F"}, {"H"}, {"L"}, {"N"}, {PUNCTUATION}],
        leaf_labels={"F"},
    ),
    "sdp": SchemeConstraints(
        root_labels={TOP_LABEL, NON_TOP_LABEL},
        only_at_root=True,
        unique_outgoing=[{HEAD}],
        leaf_labels={HEAD},
        needs_head=True,
        allows_unattached_tokens=True,
        parallel_edges=True,
    ),
    "conllu": SchemeConstraints(
        root_labels={"root", "ROOT"},
        only_at_root=True,
        unique_outgoing=[{HEAD}],
        leaf_labels={HEAD},
        needs_head=True,
        parallel_edges=True,
    ),
    "amr": SchemeConstraints(
        leaf_labels={"polarity", "wiki", "polite", "li", "century", "decade"},
        allows_unattached_tokens=True,
        allows_root_terminals=True,
        parallel_edges=True,
    ),
}


def compute_node_label_flags(label: str) -> tuple[int, int, int, int]:
    """Return a LABEL action's flags, as `compute_edge_flags` does. AMR constants are leaves."""
    return (0, IS_LEAF, 0, HAS_BRANCH | IS_ROOT) if is_constant_label(label) else (0, 0, 0, 0)


def classify_node_label(label: str) -> int:
    """Return the 1-based category of a node label."""
    matches = (n for n, pattern in enumerate(_CATEGORY_PATTERNS, 1) if re.fullmatch(pattern, label))
    return next(matches, CATEGORY_COUNT)
