"""Training through factor graphs whose scores are torch tensors. See docs/learning.md."""

from structpred.nn.costs import Hamming
from structpred.nn.crf import CRF
from structpred.nn.diagnostics import ConvergenceWarning
from structpred.nn.distribution import StructuredDistribution
from structpred.nn.layer import Marginals, sparsemap
from structpred.nn.likelihood import compute_nll_loss
from structpred.nn.losses import hinge_loss, perceptron_loss, sparsemap_loss
from structpred.nn.solver_layers.blackbox import BlackboxSolver, ImplicitMLE
from structpred.nn.solver_layers.perturbed import PerturbedSolver
from structpred.nn.spo_plus.loss import compute_spo_plus_loss

__all__ = [
    "CRF",
    "BlackboxSolver",
    "ConvergenceWarning",
    "Hamming",
    "ImplicitMLE",
    "Marginals",
    "PerturbedSolver",
    "StructuredDistribution",
    "compute_nll_loss",
    "compute_spo_plus_loss",
    "hinge_loss",
    "perceptron_loss",
    "sparsemap",
    "sparsemap_loss",
]
