"""The structure kernels compile for an H100. The interpreter allows what the compiler rejects."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


def test_each_kernel_compiles_for_sm_90_in_each_semiring(tmp_path):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_structure_kernels.py")
    environment = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    result = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    others = "run_segmentation", "run_span_tree", "run_projective_tree", "run_tree"
    assert Counter(result.stdout.split()) == {"run_chain": 6} | dict.fromkeys(others, 3)
