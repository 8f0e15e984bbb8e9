"""Junction-tree jobs for pyAgrum and pgmpy, in the peers' environment.

Each gets the connected components of a model whose evidence is already applied.
"""

import multiprocessing
import pickle
import resource
import signal
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pyagrum
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import BeliefPropagation
from pgmpy.models import DiscreteMarkovNetwork

_MAX_BYTES = 6 << 30


def _infer_with_pyagrum(state_counts, tables):
    network = pyagrum.MarkovRandomField()
    for v, count in state_counts.items():
        network.add(f"v{v}", count)
    for scope, potentials in tables.items():
        # A pyAgrum tensor's first variable varies fastest.
        factor = network.addFactor([f"v{v}" for v in scope])
        axes = [scope.index(int(name[1:])) for name in reversed(factor.names)]
        factor.fillWith(potentials.transpose(axes).ravel().tolist())
    inference = pyagrum.ShaferShenoyMRFInference(network)
    inference.setNumberOfThreads(1)
    inference.makeInference()
    return {v: inference.posterior(f"v{v}").toarray() for v in state_counts}


def _infer_with_pgmpy(state_counts, tables):
    network = DiscreteMarkovNetwork()
    network.add_nodes_from(state_counts)
    for scope, potentials in tables.items():
        network.add_edges_from(nx.complete_graph(scope).edges)
        network.add_factors(DiscreteFactor(scope, potentials.shape, potentials))
    inference = BeliefPropagation(network)
    inference.calibrate()
    beliefs = sorted(inference.get_clique_beliefs().values(), key=lambda belief: belief.values.size)
    smallest = {v: belief for belief in reversed(beliefs) for v in belief.variables}
    sums = {
        v: np.einsum(belief.values, range(belief.values.ndim), [belief.variables.index(v)])
        for v, belief in smallest.items()
    }
    return {v: values / values.sum() for v, values in sums.items()}


def _run_within_limits(infer, components, max_seconds, connection):
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_BYTES, _MAX_BYTES))
    signal.setitimer(signal.ITIMER_PROF, max_seconds)  # its signal ends the process
    started, marginals = time.process_time(), {}
    for state_counts, tables in components:
        marginals |= infer(state_counts, tables)
    seconds = time.process_time() - started
    connection.send((seconds, np.concatenate([marginals[v] for v in sorted(marginals)]).tolist()))


def _split_components(tables):
    graph = nx.Graph()
    for scope in tables:
        nx.add_path(graph, scope)
    return [
        (
            {v: len(tables[(v,)]) for v in sorted(component)},
            {scope: values for scope, values in tables.items() if scope[0] in component},
        )
        for component in nx.connected_components(graph)
    ]


def time_marginals(path):
    """Return, for each pickled model and each peer, its CPU seconds and marginals.

    A peer runs in a child process. If that ends early, the result is `"timeout"` at the model's
    time limit, and `"failed"` after an error, such as exceeding the memory limit.
    """
    context, results = multiprocessing.get_context("fork"), []
    for tables, max_seconds in pickle.loads(Path(path).read_bytes()):
        results.append([])
        for infer in _infer_with_pyagrum, _infer_with_pgmpy:
            receiver, sender = context.Pipe(duplex=False)
            arguments = infer, _split_components(tables), max_seconds, sender
            process = context.Process(target=_run_within_limits, args=arguments)
            process.start()
            sender.close()
            try:
                results[-1].append(receiver.recv())
            except EOFError:
                process.join()
                results[-1].append("timeout" if process.exitcode == -signal.SIGPROF else "failed")
            process.join()
    return results
