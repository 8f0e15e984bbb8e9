"""Our UCCA scores beside those of PyPI's `ucca` (GPL), which runs in an environment of its own.

python -m venv PEER && PEER/bin/pip install --no-deps ucca==1.3.11 numpy tqdm
python -m benchmarks.accuracy.ucca_peer GOLD SYSTEM --python PEER/bin/python
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

KINDS = "primary", "remote"


def count_peer_matches(directory, use_paper_normalization):
    """Runs in the peer's environment. The paper's scorer dissolved only centres within centres."""
    from ucca import convert, evaluation, normalization

    totals = {kind: [0, 0, 0] for kind in KINDS}
    for file in sorted(Path(directory, "gold").iterdir()):
        gold, system = (
            convert.file2passage(str(Path(directory, side, file.name)))
            for side in ("gold", "system")
        )
        if use_paper_normalization:
            for passage in gold, system:
                for unit in list(passage.layer("1").all):
                    if unit.tag == "FN" and unit.ftag == "C" and len(unit.fparent.centers) == 1:
                        normalization.flatten_centers(unit)
            evaluation.move_functions(system, gold)
        scores = evaluation.evaluate(system, gold, normalize=not use_paper_normalization)
        for construction, result in scores["labeled"].results.items():
            total = totals.get(construction.name, [0, 0, 0])
            total[0] += result.num_ref
            total[1] += result.num_guessed
            total[2] += result.num_matches
    return totals


def main():
    import sdp
    from benchmarks.harness.report import print_header, print_row
    from sdp.metrics.counts import MatchCounts
    from sdp.metrics.ucca import align_passages, count_ucca_matches

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gold")
    parser.add_argument("system")
    parser.add_argument("--python", required=True, help="an interpreter that has `ucca`")
    arguments = parser.parse_args()
    gold, system = sdp.read(arguments.gold), sdp.read(arguments.system)
    counts = count_ucca_matches(gold, system)
    totals = {kind: MatchCounts.sum_counts(each[kind] for each in counts) for kind in KINDS}
    rows = {"`sdp eval`": totals}
    with tempfile.TemporaryDirectory() as directory:
        for number, pair in enumerate(align_passages(gold, system)):
            for side, dag in zip(("gold", "system"), pair, strict=True):
                sdp.write(Path(directory, side, f"{number}.xml"), [dag])
        command = [arguments.python, __file__, "--peer", directory]
        rows |= json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print_header("Scorer", *(f"{kind.title()} F1 (gold, system, shared)" for kind in KINDS))
    for name, totals in rows.items():
        cells = (f"{100 * MatchCounts(*each).f1:.2f} {tuple(each)}" for each in totals.values())
        print_row(name, *cells)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        modes = {"`ucca`, normalising as in the paper": True, "`ucca`, by default": False}
        print(
            json.dumps(
                {name: count_peer_matches(sys.argv[2], mode) for name, mode in modes.items()}
            )
        )
    else:
        main()
