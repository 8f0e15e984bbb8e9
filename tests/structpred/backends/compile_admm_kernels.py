"""Compile for sm_90 each kernel that an iteration launches, and print its name. Needs no GPU."""

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from structpred.backends.torch_backend.admm import devices
from structpred.backends.torch_backend.admm.iterates import DeviceIterates
from structpred.backends.triton_kernels import admm
from structpred.problem.flattening import flatten_graphs
from testing.admm_backends import build_family_graph

POINTER_TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int8: "*i8",
    torch.int32: "*i32",
}


def compile_kernel(kernel, *arguments, num_warps=4, **constants):
    signature = {}
    for name, value in zip(kernel.arg_names, arguments, strict=False):
        if value is None:
            constants[name] = None
        else:
            signature[name] = "i32" if isinstance(value, int) else POINTER_TYPES[value.dtype]
    source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps})
    assert compiled.asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    admm.launch_kernel, devices.load_kernels = compile_kernel, lambda _: admm
    for graph_count in 1, 2:
        problem = flatten_graphs(
            [build_family_graph(0, 3, widths=(2,), state_counts=())] * graph_count
        )
        iterates, ones = DeviceIterates(problem, "cpu", None), np.ones(graph_count)
        iterates.initialize_estimate(None, None)
        iterates.allocate_buffers(use_float64=graph_count == 2)
        iterates.restart_components(ones > 0, ones, ones > 0)
        iterates.run_iteration()
