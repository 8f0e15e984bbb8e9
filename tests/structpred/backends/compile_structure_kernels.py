"""Compile structure kernels for an H100, without a GPU. The interpreter must be off.

Prints the name of each kernel that compiled.
"""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.triton_kernels import structures

POINTER_TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.bool: "*i1",
}
GROUPS = [
    ("chain", (), (2, 5, 3), (1, 1, 3, 3)),
    ("chain", (), (2, 5, 3), (2, 4, 3, 3)),
    ("segmentation", (), (2, 5, 2, 3), (1, 1, 3, 3)),
    ("span tree", (), (2, 5, 5), None),
    ("projective tree", (1,), (2, 5, 5), None),
    ("tree", (1,), (2, 5, 5), None),
]


def compile_kernel(group, semiring):
    launch = structures.configure_launch(group)
    _, arguments = structures.bind_arguments(group, semiring, launch)
    signature, constants = {}, {}
    for parameter in launch.kernel.params:
        value = arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            is_tensor = isinstance(value, torch.Tensor)
            signature[parameter.name] = POINTER_TYPES[value.dtype] if is_tensor else "i32"
    source = ASTSource(launch.kernel, signature, constants)
    options = {"num_warps": structures.count_warps(launch)}
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)


if __name__ == "__main__":
    for recurrence, options, shape, transition_shape in GROUPS:
        for semiring in Semiring:
            # Each semiring also covers another precision or kind of mask.
            dtype = torch.float64 if semiring is Semiring.MAX else torch.float32
            is_real = None if semiring is Semiring.SAMPLE else torch.ones(shape[:2], dtype=bool)
            scores = torch.zeros(shape, dtype=dtype)
            transitions = transition_shape and scores.new_zeros(transition_shape)
            group = StructureBatch(recurrence, options, 2, scores, is_real, transitions)
            compiled = compile_kernel(group, semiring)
            assert compiled.asm["cubin"]
            print(compiled.name, flush=True)
