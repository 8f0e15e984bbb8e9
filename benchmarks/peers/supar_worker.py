"""SuPar's biaffine graph parser at the 2017 paper's size. It runs in the peers' environment.

python -m benchmarks.peers.supar_worker DIRECTORY MINUTES

DIRECTORY holds train.conllu, dev.conllu and test.conllu.
"""

import json
import sys
import time
from pathlib import Path

import torch
from supar import BiaffineSemanticDependencyParser
from supar.utils import Dataset

SIZES = {
    **{"encoder": "lstm", "feat": ["tag"], "embed": "", "min_freq": 2},
    **{"n_embed": 100, "n_pretrained": 100, "n_feat_embed": 25, "n_edge_mlp": 100},
    **{"n_lstm_hidden": 200, "n_lstm_layers": 2, "n_label_mlp": 100},
    **{f"{part}_dropout": 0.2 for part in ("embed", "encoder", "edge_mlp", "label_mlp")},
}
LEARNING_RATE = 3e-3


class TimeLimitReached(Exception):
    pass


class LinearDecayScheduler:
    """Decays the learning rate to zero over `seconds` of CPU time, as a torch scheduler."""

    def __init__(self, optimizer, seconds):
        self.group, self.seconds = optimizer.param_groups[0], seconds
        self.started = time.process_time()

    def step(self):
        remaining_fraction = 1 - (time.process_time() - self.started) / self.seconds
        if remaining_fraction <= 0:
            raise TimeLimitReached
        self.group["lr"] = LEARNING_RATE * remaining_fraction

    def get_last_lr(self):
        return [self.group["lr"]]


def train_parser(directory, minutes):
    data = str(directory / "train.conllu")
    parser = BiaffineSemanticDependencyParser.build(
        str(directory / "supar"), train=data, build=True, update_steps=1, clip=5.0, **SIZES
    )
    batches = Dataset(parser.transform, data).build(400, 32, True).loader
    parser.optimizer = torch.optim.Adam(parser.model.parameters(), LEARNING_RATE, (0.9, 0.95))
    parser.scheduler = LinearDecayScheduler(parser.optimizer, 60 * minutes)
    try:
        # An epoch in each precision shows which is the faster here.
        use_bfloat16 = time_epoch(parser, batches, False) > time_epoch(parser, batches, True)
        while True:
            time_epoch(parser, batches, use_bfloat16)
    except TimeLimitReached:
        return parser


def set_precision(model, use_bfloat16):
    forward = torch.autocast("cpu", enabled=use_bfloat16)(type(model).forward)
    model.forward = lambda *inputs: [scores.float() for scores in forward(model, *inputs)]


def time_epoch(parser, batches, use_bfloat16):
    set_precision(parser.model, use_bfloat16)
    started = time.process_time()
    parser._train(batches)
    return time.process_time() - started


def time_parsing(parser, directory, split, use_bfloat16=False):
    """CPU seconds from file to file."""
    set_precision(parser.model, use_bfloat16)
    started = time.process_time()
    source, target = (str(directory / f"{split}{end}.conllu") for end in ("", ".supar"))
    parser.predict(source, target, buckets=32, batch_size=1000, verbose=False)
    return time.process_time() - started


def main(directory, minutes):
    torch.set_num_threads(1)
    torch.manual_seed(1)
    parser = train_parser(Path(directory), float(minutes))
    seconds = [time_parsing(parser, Path(directory), "test", each) for each in (True, False) * 3]
    time_parsing(parser, Path(directory), "dev")
    Path(directory, "seconds.json").write_text(json.dumps(min(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
