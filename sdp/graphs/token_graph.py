"""The NetworkX graph of a sentence. Its stored attributes are scalars, as GraphML requires."""

from typing import Any

import networkx


class _TokenAttributes(dict[str, Any]):
    """A node's attributes. The pair `span` is derived from `start` and `end`, and not stored."""

    def __missing__(self, key: str) -> tuple[int, int]:
        if key not in self:
            raise KeyError(key)
        return self["start"], self["end"]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (key == "span" and "start" in self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default


class TokenGraph(networkx.MultiDiGraph):
    """A `MultiDiGraph` whose nodes are tokens."""

    node_attr_dict_factory = _TokenAttributes
