"""`sdp eval` and `sdp stats`."""

import warnings
from dataclasses import replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sdp
from sdp.cli.options import JsonOption, SourceFormatOption
from sdp.cli.output import format_percentage, print_table
from sdp.corpora import load_annotated_graphs, load_corpus, load_in_same_layer, needs_units
from sdp.formats.registry import FORMATS, FileLocation, locate_input
from sdp.graphs.memory import pause_garbage_collection
from structpred.files import STANDARD_STREAM, InputError
from structpred.terminal import print_json

_REPORT_COLUMNS = "with_tops", "without_tops", "primary", "remote", "all", "smatch"


@pause_garbage_collection()
def evaluate_predictions(
    gold: Annotated[Path, Argument(metavar="GOLD", help="Read the gold graphs from this file.")],
    system: Annotated[
        str,
        Argument(
            metavar="SYSTEM",
            help="Read the predicted graphs from this file, or for - from standard input "
            "in the format of GOLD.",
        ),
    ],
    representation: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Compute PF and FF with the core labels of dm, pas or psd. "
            "By default, the labels of GOLD decide.",
        ),
    ] = None,
    baseline: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Test whether LF is significantly higher than this file's. "
            "Repeat it for several baselines.",
        ),
    ] = None,
    breakdown: Annotated[
        bool, Option("--breakdown", help="Also score each label and each arc length.")
    ] = False,
    source_formats: Annotated[
        list[str] | None,
        Option(
            "--from",
            metavar="FORMAT",
            help="Read all files in this format, such as amr or mrp:ucca. "
            "Give it twice for the format of GOLD and that of the others.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score predicted graphs against gold ones.

    The metrics are the official ones of SemEval-2015, UD, UCCA or AMR, according to the gold file.

    \b
    Example:
      sdp eval gold.sdp predicted.sdp --breakdown
    """
    if STANDARD_STREAM in map(str, [gold, *(baseline or ())]):
        raise InputError("only SYSTEM can be -; give the other graphs as files")
    gold_location, system_location, *baselines = _locate_scored_files(
        gold, system, baseline or [], source_formats or []
    )
    graphs: list[Any] = [load_corpus(gold_location), load_corpus(system_location)]
    if not needs_units(graphs[0]):
        graphs = load_in_same_layer(graphs, load_annotated_graphs)
    gold_graphs, predicted = graphs
    report: dict[str, Any] = sdp.evaluate(gold_graphs, predicted, representation)
    if breakdown:
        report |= sdp.breakdown(gold_graphs, predicted)
    if baseline:
        tests = zip(baseline, sdp.significance(gold_graphs, predicted, baselines), strict=True)
        report["baselines"] = [{"file": str(path), **test._asdict()} for path, test in tests]
    (print_json if as_json else _print_report)(report)


def _locate_scored_files(
    gold: Path, system: str, baselines: list[Path], formats: list[str]
) -> list[FileLocation]:
    """Return the locations of `gold`, `system` and `baselines`, given the values of `--from`."""
    if len(formats) > 2:
        raise InputError(f"expected --from once or twice, not {len(formats)} times")
    gold_format, system_format = (formats[0], formats[-1]) if formats else (None, None)
    gold_location = locate_input(gold, gold_format)
    if system == STANDARD_STREAM and not formats:
        is_bundle = FORMATS[gold_location.suffix].is_bundle
        system_location = (
            FileLocation(system, ".dag") if is_bundle else replace(gold_location, path=system)
        )
    else:
        system_location = locate_input(system, system_format)
    return [gold_location, system_location, *(locate_input(b, system_format) for b in baselines)]


def _print_report(report: dict[str, Any]) -> None:
    columns = {key.replace("_", " "): report[key] for key in _REPORT_COLUMNS if key in report}
    names = next(iter(columns.values()))
    rows = [
        [name, *(format_percentage(column[name]) for column in columns.values())] for name in names
    ]
    print_table([["", *columns], *rows])
    if report.get("ud"):
        print()
        print_table([[name, format_percentage(score)] for name, score in report["ud"].items()])
    for key in ("label", "length"):
        if table := report.get(f"by_{key}"):
            print()
            _print_statistics(key, table)
    for test in report.get("baselines", ()):
        print(
            f"LF {100 * test['gain']:+.2f} against {test['file']}: p = {test['p']:.4f}, corrected "
            f"{test['corrected_p']:.4f}, {'' if test['significant'] else 'not '}significant"
        )


@pause_garbage_collection()
def describe_corpora(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Read graphs from these files.")],
    source_format: SourceFormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print statistics of corpora.

    For files that share sentences, the overlap of their arcs is printed too.

    \b
    Example:
      sdp stats dm.sdp pas.sdp
    """
    corpora = {str(path): sdp.read(path, source_format) for path in files}
    statistics = {name: sdp.statistics(graphs) for name, graphs in corpora.items()}
    overlaps = {}
    for first, second in combinations([n for n in corpora if not needs_units(corpora[n])], 2):
        try:
            if (values := sdp.overlap(corpora[first], corpora[second]))["sentences"]:
                overlaps[first, second] = values
        except sdp.InputError as error:  # unrelated files may use the same identifiers
            warnings.warn(f"cannot compute the overlap: {error}", stacklevel=1)
    if as_json:
        overlap_records = [{"files": pair, **values} for pair, values in overlaps.items()]
        print_json({"files": statistics, "overlaps": overlap_records})
        return
    # DAG corpora have different columns.
    for _, group in groupby(statistics.items(), lambda row: list(row[1])):
        _print_statistics("", dict(group))
    if overlaps:
        print()
        _print_statistics("unlabelled F1", {" and ".join(p): f for p, f in overlaps.items()})


def _print_statistics(title: str, rows: dict[str, dict[str, float]]) -> None:
    """Print integers as counts, and floats as percentages."""
    first = next(iter(rows.values()))
    header = [title, *(name if isinstance(v, int) else f"% {name}" for name, v in first.items())]
    body = [
        [
            name,
            *(f"{v:,}" if isinstance(v, int) else format_percentage(v) for v in values.values()),
        ]
        for name, values in rows.items()
    ]
    print_table([header, *body])
