"""Parse and draw an English sentence with the ready model. Then train FREDA3 on three synthetic
formalisms, and parse, score and check against CP-SAT."""

import shlex
import subprocess
import sys
from pathlib import Path

import sdp
from sdp import synthetic

OUTPUT_DIRECTORY = Path("runs/demo")


def run_command(command):
    print(f"\n$ sdp {command}", flush=True)
    arguments = [sys.executable, "-m", "sdp", *shlex.split(command)]
    subprocess.run(arguments, cwd=OUTPUT_DIRECTORY, check=True)


def main():
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (OUTPUT_DIRECTORY / "notes.txt").write_text(
        "The committee tried to explain why the results differ.\n"
    )
    run_command("parse notes.txt --out notes.mrp")
    run_command("show notes.mrp --out notes.svg")
    print(sdp.read(OUTPUT_DIRECTORY / "notes.mrp")[0])
    print(f"It is drawn in {OUTPUT_DIRECTORY / 'notes.svg'}.")

    print(f"\nWriting a synthetic corpus to {OUTPUT_DIRECTORY}.")
    print("Scores on it say nothing about real text.")
    for seed, (split, size) in enumerate({"train": 1000, "dev": 100, "test": 100}.items()):
        for task, graphs in synthetic.generate_corpus(size, seed).items():
            sdp.write(OUTPUT_DIRECTORY / f"{split}.{task}.sdp", graphs)
    sdp.write(OUTPUT_DIRECTORY / "test.tt", graphs)

    tasks = [f"--train {t}=train.{t}.sdp --dev {t}=dev.{t}.sdp" for t in synthetic.TASKS]
    model = "--variant freda3 --set lstm_size=48 --set character_size=0 --epochs 6"
    run_command(f"train {' '.join(tasks)} {model} --out model --overwrite")
    run_command("parse test.tt --model model --out pred.{task}.sdp")
    print(f"\n{sdp.read(OUTPUT_DIRECTORY / 'pred.semantic.sdp')[0]}", end="")
    run_command("eval test.semantic.sdp pred.semantic.sdp")
    run_command("check test.tt --model model --sample 30")


if __name__ == "__main__":
    main()
