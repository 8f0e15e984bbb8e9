"""Importing and calling the library leaves the state of the process unchanged."""

import subprocess
import sys

SCRIPT = """
import gc, logging, os, pickle, random, signal, warnings
import numpy, torch
import scipy.sparse, scipy.special  # their imports add warning filters
import rich.style  # its import draws one number from `random`

torch.optim.SGD([torch.zeros(1)]).step()  # torch's own lazy imports set environment variables
torch.set_num_threads(2)
logger = logging.getLogger("sdp.training")

def get_global_state():
    return {
        "environment": dict(os.environ),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "logger": (logger.level, logger.propagate, logger.handlers[:]),
        "root_logger": (logging.root.level, logging.root.handlers[:]),
        "warning_filters": warnings.filters[:],
        "interrupt_handler": signal.getsignal(signal.SIGINT),
        "numpy_errors": numpy.geterr(),
        "python_random": random.getstate(),
        "numpy_random": pickle.dumps(numpy.random.get_state()),
        "torch_random": torch.get_rng_state().tolist(),
        "cuda_random": [state.tolist() for state in torch.cuda.get_rng_state_all()],
        "thread_count": torch.get_num_threads(),
    }

def assert_unchanged(step):
    changed_names = [name for name, value in get_global_state().items() if value != expected[name]]
    assert not changed_names, f"{step} changed {changed_names}"

expected = get_global_state()
import sdp.cli, sdp.synthetic, sdp.training.run, structpred.cli, structpred.nn
import structpred as sp
assert_unchanged("importing")
graph = sp.FactorGraph()
x = graph.binary(numpy.arange(9.0).reshape(3, 3) % 4)
graph.add(sp.AtMostOne(x))
graph.add(sp.AtMostOne(x.T))
sp.solve(graph, "exact")
assert_unchanged("solving")
sp.draw_samples(graph, 2)
assert_unchanged("sampling")
graphs = sdp.synthetic.generate_corpus(4)["roles"]
for device in {"cpu", "cuda" if torch.cuda.is_available() else "cpu"}:
    sdp.train(graphs, graphs, out=device, device=device, epochs=1, lstm_size=4, threads=1)
    assert_unchanged("training")
    sdp.load(device, device).parse(graphs, threads=1)
    assert_unchanged("parsing")
"""


def test_imports_and_calls_change_no_global_state(tmp_path, monkeypatch):
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        monkeypatch.delenv(name, raising=False)  # the tests of the commands set them
    command = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
