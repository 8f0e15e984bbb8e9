"""Every corpus through a .dag file and back: with the side record, and with that deleted."""

import argparse
import gzip
import json
import re
import tarfile
import tempfile
from pathlib import Path

import penman

import sdp
from benchmarks.harness.report import SHARED_DIRECTORY, print_header, print_row
from sdp.metrics.amr import count_triples, extract_triples
from sdp.metrics.counts import MatchCounts

DATA = SHARED_DIRECTORY / "data"


def convert_round_trip(source, scratch, name):
    """The copy that came through the DAG, and the one that came without its side record."""
    dags, stripped = scratch / "full.dag", scratch / "stripped.dag"
    sdp.convert(source, dags)
    with dags.open(encoding="utf-8") as lines, stripped.open("w", encoding="utf-8") as file:
        for line in lines:
            print(json.dumps(json.loads(line) | {"side": {}}), file=file)
    copies = scratch / f"full{name}", scratch / f"stripped{name}"
    for origin, copy in zip((dags, stripped), copies, strict=True):
        sdp.convert(origin, copy)
    return copies


def read_bytes(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read_xml_members(path):
    with tarfile.open(path) as archive:
        files = (member for member in archive if member.name.endswith(".xml"))
        return {Path(member.name): archive.extractfile(member).read() for member in files}


def check_sdp(source, scratch):
    full, stripped = convert_round_trip(source, scratch, ".sdp")
    return read_bytes(source) == read_bytes(full), {
        "LF": sdp.evaluate(source, stripped)["with_tops"]["LF"]
    }


def check_conllu(source, scratch):
    full, stripped = convert_round_trip(source, scratch, ".conllu")
    scores = sdp.evaluate(source, stripped)["ud"]
    return read_bytes(source) == read_bytes(full), {
        name: scores[name] for name in ("LAS", "EULAS", "ELAS")
    }


def check_ucca(source, scratch):
    full, stripped = convert_round_trip(source, scratch, ".tar")
    pairs = list(zip(sdp.read(source), sdp.read(stripped), strict=True))
    edges = {dag.sentence.id: dag.edges for _, dag in pairs}
    same_fraction = sum(edges[dag.sentence.id] == dag.edges for dag, _ in pairs) / len(pairs)
    return read_xml_members(source) == read_xml_members(full), {
        "files with the same edges": same_fraction
    }


def check_amr(source, scratch):
    """Smatch reads the text itself, so that it also counts what `sdp.read` loses."""
    original = scratch / "original.amr"
    original.write_bytes(read_bytes(source))
    full, stripped = (
        MatchCounts.sum_counts(
            count_triples([*zip(read_triples(original), read_triples(copy), strict=True)])
        ).f1
        for copy in convert_round_trip(original, scratch, ".amr")
    )
    return f"Smatch {100 * full:.2f}", {"Smatch": stripped}


def read_triples(path):
    text = re.sub(r"(?m)^#.*|~(e\.)?\d[\d,]*", "", path.read_text(encoding="utf-8"))
    return [extract_triples(tree.node) for tree in penman.iterparse(text)]


CHECKS = {
    "sdp-trial-excerpt/*.sdp": check_sdp,
    "mrp-sample/*/wsj.sdp": check_sdp,
    "wescience/*.sdp.gz": check_sdp,
    "ewt/*.sdp.gz": check_sdp,
    "ewt/*.conllu.gz": check_conllu,
    "ucca-wiki/xml.tar.xz": check_ucca,
    "ucca-20k/*.tar.xz": check_ucca,
    "ucca-ewt/*.tar.xz": check_ucca,
    "mrp-sample/ucca/xml.tar.xz": check_ucca,
    "amr-wiki25/*.amr": check_amr,
    "mrp-sample/amr/*.amr": check_amr,
    "amr-massive/*.txt.gz": check_amr,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the files whose path has this text")
    only = parser.parse_args().only
    print_header(
        "Corpus", "Graphs", "Round trip (worst file)", "Without the side record (worst file)"
    )
    for pattern, check in CHECKS.items():
        graph_count, results = 0, []
        for source in sorted(path for path in DATA.glob(pattern) if only in str(path)):
            with tempfile.TemporaryDirectory() as scratch:
                results.append(check(source, Path(scratch)))
                graph_count += Path(scratch, "full.dag").read_bytes().count(b"\n")
        if results:
            full_results, stripped_results = zip(*results, strict=True)
            full = {True: "byte for byte", False: "**differs**"}.get(
                min(full_results), min(full_results)
            )
            stripped = (
                f"{name} {100 * min(each[name] for each in stripped_results):.2f}"
                for name in stripped_results[0]
            )
            print_row(f"`{pattern}`", f"{graph_count:,}", full, ", ".join(stripped))


if __name__ == "__main__":
    main()
