"""The LF that `sdp train` reaches with the default settings, one thread and a limit on wall time.

python -m benchmarks.accuracy.parser_training MINUTES TRAIN DEV TEST MODEL
"""

import resource
import subprocess
import sys
import time

import sdp
from benchmarks.harness.report import print_header, print_row


def main(minutes, train, dev, test, model):
    command = [sys.executable, "-m", "sdp", "train", f"--train=task={train}", f"--dev=task={dev}"]
    options = [f"--out={model}", f"--max-minutes={minutes}", "--threads=1"]
    started = time.monotonic()
    subprocess.run([*command, *options], check=True)
    wall, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    parser, scores = sdp.load(model), []
    for gold in map(sdp.read, (dev, test)):
        scores.append(sdp.evaluate(gold, parser.parse(gold, threads=1))["with_tops"]["LF"])
    print_header("Limit", "Wall time", "Dev LF", "Test LF", "Peak memory")
    memory = f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    print_row(f"{minutes} min", f"{wall:.0f} s", *(f"{100 * lf:.2f}" for lf in scores), memory)


if __name__ == "__main__":
    main(*sys.argv[1:])
