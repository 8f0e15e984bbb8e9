"""Each peer's likelihood of an unpadded batch, in the form that is fastest for that peer.

A function takes a `Batch` and returns the step to time. Except in pytorch-crf, which has no other
call, gold's score is a product with indicators that are prepared beforehand.
"""

import torch
import torch_struct
import torchcrf
from flash_semicrf import semi_crf_streaming_forward
from supar.structs import ConstituencyCRF, DependencyCRF, LinearChainCRF, MatrixTree
from torch.nn.functional import pad
from torch_struct.deptree import deptree_part

# In torch-struct's first matrix product. More does not fit in 80 GB on a GPU, and on the CPU takes
# seconds and gigabytes.
_MAX_TORCH_STRUCT_CELLS = {"cuda": 5e9, "cpu": 1e8}


def _exceeds_torch_struct(emissions, state_count):
    cell_count = emissions[..., 0].numel() / 2 * state_count**3
    return cell_count > _MAX_TORCH_STRUCT_CELLS[emissions.device.type]


def _subtract_gold(batch, compute_log_partition):
    def compute_loss():
        pairs = zip(batch.leaves, batch.gold_counts, strict=True)
        return compute_log_partition().sum() - sum((leaf * count).sum() for leaf, count in pairs)

    return compute_loss


def _repeat_length(batch, length):
    return torch.full(batch.leaves[0].shape[:1], length, device=batch.leaves[0].device)


def move_root_to_diagonal(arcs):
    return arcs[:, 1:, 1:].diagonal_scatter(arcs[:, 0, 1:], 0, 1, 2)


def prepare_torchcrf_chain(batch):
    emissions, transitions = batch.leaves
    crf = torchcrf.CRF(len(transitions), batch_first=True).to(emissions.device)
    crf.transitions = transitions
    for boundary in crf.start_transitions, crf.end_transitions:
        boundary.requires_grad_(False).zero_()
    return lambda: -crf(emissions, batch.gold)


def prepare_torch_struct_chain(batch):
    emissions, transitions = batch.leaves
    if _exceeds_torch_struct(emissions, len(transitions)):
        return None

    def compute_log_partition():
        edges = emissions[:, 1:, :, None] + transitions.T
        edges[:, 0] += emissions[:, 0, None]
        return torch_struct.LinearChain().sum(edges)

    return _subtract_gold(batch, compute_log_partition)


def prepare_supar_chain(batch):
    emissions, transitions = batch.leaves
    return _subtract_gold(
        batch, lambda: LinearChainCRF(emissions, pad(transitions, (0, 1, 0, 1))).log_partition
    )


def prepare_flash_semicrf(batch):
    emissions, transitions, *durations = batch.leaves
    durations = durations[0] if durations else torch.zeros_like(transitions[:1])
    lengths = _repeat_length(batch, emissions.shape[1])

    def compute_log_partition():
        sums = pad(emissions.cumsum(1), (0, 0, 1, 0))
        return semi_crf_streaming_forward(sums, transitions, durations, lengths, len(durations))

    return _subtract_gold(batch, compute_log_partition)


def prepare_torch_struct_segmentation(batch):
    emissions, transitions, durations = batch.leaves
    if _exceeds_torch_struct(emissions, durations.numel()):
        return None

    def compute_log_partition():
        edges = pad(batch.compute_scores(), (0, 0, 1, 0))[..., None] + transitions.T
        return torch_struct.SemiMarkov().sum(edges)

    return _subtract_gold(batch, compute_log_partition)


def prepare_torch_struct_spans(batch):
    return _subtract_gold(batch, lambda: torch_struct.CKY_CRF().sum(batch.leaves[0][..., None]))


def prepare_supar_spans(batch):
    return _subtract_gold(
        batch, lambda: ConstituencyCRF(pad(batch.leaves[0], (1, 0, 0, 1))).log_partition
    )


def prepare_torch_struct_tree(batch):
    return _subtract_gold(
        batch, lambda: torch_struct.DepTree().sum(move_root_to_diagonal(batch.leaves[0]))
    )


def prepare_supar_tree(batch):
    return _subtract_gold(
        batch, lambda: DependencyCRF(batch.leaves[0].mT, multiroot=True).log_partition
    )


def prepare_supar_matrix_tree(batch):
    return _subtract_gold(
        batch, lambda: MatrixTree(batch.leaves[0].mT, multiroot=True).log_partition
    )


def prepare_torch_struct_matrix_tree(batch):
    def compute_log_partition():
        arcs = move_root_to_diagonal(batch.leaves[0])
        return deptree_part(arcs, multi_root=True, eps=0.0)

    return _subtract_gold(batch, compute_log_partition)


def prepare_logdet(batch):
    def compute_log_partition():
        weights = batch.leaves[0][..., 1:].exp()
        return torch.logdet(weights.sum(1).diag_embed() - weights[:, 1:])

    return _subtract_gold(batch, compute_log_partition)


PEERS = {
    "chain": {
        "pytorch-crf": prepare_torchcrf_chain,
        "torch-struct": prepare_torch_struct_chain,
        "SuPar": prepare_supar_chain,
        "flash-semicrf": prepare_flash_semicrf,
    },
    "span tree": {"SuPar": prepare_supar_spans, "torch-struct": prepare_torch_struct_spans},
    "projective tree": {"SuPar": prepare_supar_tree, "torch-struct": prepare_torch_struct_tree},
    "tree": {
        "`torch.logdet`": prepare_logdet,
        "torch-struct": prepare_torch_struct_matrix_tree,
        "SuPar": prepare_supar_matrix_tree,
    },
    "segmentation": {
        "flash-semicrf": prepare_flash_semicrf,
        "torch-struct": prepare_torch_struct_segmentation,
    },
}
