"""The file formats, by name and by extension."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from structpred.files import InputError, StrPath, get_format_suffix
from structpred.formats import cfn, ergo, fg, libdai, lp, mps, uai, wcnf, wcsp
from structpred.formats.file_graph import FileGraph
from structpred.graph import FactorGraph
from structpred.warn import warn_at_caller


class Format(NamedTuple):
    suffixes: tuple[str, ...]  # in lowercase
    read: Callable[[StrPath], FileGraph | list[FileGraph]]
    write: Callable[[StrPath, Any], None] | None = None
    has_graph_list: bool = False  # whether `write` takes a list of graphs instead of one
    has_cutoff: bool = False  # whether `write` keeps `score_cutoff`


FORMATS = {
    "fg": Format((".fg",), fg.read_graphs, fg.write_graphs, has_graph_list=True),
    "uai": Format((".uai",), uai.read_graph, uai.write_graph),
    "lg": Format((".lg",), uai.read_log_graph, uai.write_log_graph),
    "lp": Format((".lp",), lp.read_graph, lp.write_graph, has_cutoff=True),
    "mps": Format((".mps",), mps.read_graph, mps.write_graph, has_cutoff=True),
    "wcnf": Format((".wcnf",), wcnf.read_graph, wcnf.write_graph),
    "wcnf-legacy": Format((), wcnf.read_graph, wcnf.write_legacy_graph),
    "cnf": Format((".cnf",), wcnf.read_graph),
    "wcsp": Format((".wcsp",), wcsp.read_graph, wcsp.write_graph, has_cutoff=True),
    "cfn": Format((".cfn",), cfn.read_graph, cfn.write_graph, has_cutoff=True),
    "libdai": Format((), libdai.read_graph),
    "ergo": Format((".erg", ".ergo"), ergo.read_graph),
}


def find_format(path: StrPath, name: str | None) -> Format:
    """Return the format called `name` or, if that is None, the one of the extension of `path`."""
    if name is not None:
        if name.lower() not in FORMATS:
            raise InputError(f"the format must be one of {', '.join(FORMATS)}, not {name!r}")
        return FORMATS[name.lower()]
    by_suffix = {suffix: entry for entry in FORMATS.values() for suffix in entry.suffixes}
    if get_format_suffix(path) not in by_suffix:
        raise InputError(
            f"{path}: the name must end in one of {', '.join(by_suffix)}; "
            "otherwise name the format (--from, --to or format=)"
        )
    return by_suffix[get_format_suffix(path)]


def find_writer(path: StrPath, name: str | None) -> Callable[[Sequence[FactorGraph]], None]:
    """Return a function that writes graphs to `path`, in the format that `find_format` selects."""
    _, _, write, has_graph_list, has_cutoff = find_format(path, name)
    if write is None:
        names = ", ".join(name for name, entry in FORMATS.items() if entry.write)
        raise InputError(f"{path}: this format is read-only; the writable ones are {names}")

    def write_graphs(graphs: Sequence[FactorGraph]) -> None:
        if len(graphs) > 1 and not has_graph_list:
            raise InputError(f"{path}: a file of this format holds one graph, not {len(graphs)}")
        write(path, graphs if has_graph_list else graphs[0])
        if not has_cutoff and any(graph.score_cutoff > -math.inf for graph in graphs):
            warn_at_caller(f"{path}: the format cannot hold the bound on the total cost")

    return write_graphs
