"""Install the solvers and parsers that the benchmarks compare with, from PyPI, into `.venv-peers`.

Needs a C++ compiler. Run: python -m benchmarks.peers.install
"""

import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from pathlib import Path

from benchmarks.harness.report import ROOT

ENVIRONMENT = (ROOT / ".venv-peers").resolve()
PEER_PYTHON = ENVIRONMENT / "bin" / "python"

_AD3 = "ad3==2.2.1"
_PACKAGES = "pytoulbar2==1.4.0.3", "PyMaxflow==1.3.2", "pyagrum==3.3.1", "smatch==1.0.4"
# These are installed without their requirements, which would bring another build of torch.
_TORCH_PACKAGES = (
    *("torch-struct==0.5", "pytorch-crf==0.7.2", "flash-semicrf==0.2.0"),
    *("supar==1.1.4", "nltk", "dill", "defusedxml", "joblib"),
    *("pyepo==2.2.7", "pathos", "multiprocess", "ppft", "pox"),
    *("scikit-learn", "threadpoolctl", "narwhals"),
    *("pgmpy==1.1.2", "pandas", "statsmodels", "patsy", "formulaic", "opt_einsum", "scikit-base"),
)
_REQUIREMENTS = " ".join([_AD3, *_PACKAGES, *_TORCH_PACKAGES])
_STAMP_FILE = ENVIRONMENT / "complete"


def _run_module(*arguments):
    subprocess.run([PEER_PYTHON, "-m", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def install_peers():
    venv.create(ENVIRONMENT, with_pip=True)
    _run_module("pip", "install", "setuptools", "wheel", "Cython<3", "numpy", *_PACKAGES)
    _run_module("pip", "install", "--no-deps", *_TORCH_PACKAGES)
    _install_ad3()
    # The peers get the project's own torch, SciPy and NetworkX, so both sides run the same builds.
    packages = sysconfig.get_path("purelib", vars={"base": str(ENVIRONMENT)})
    Path(packages, "project.pth").write_text(sysconfig.get_path("purelib"))
    _STAMP_FILE.write_text(_REQUIREMENTS)


def _install_ad3():
    with tempfile.TemporaryDirectory() as directory:
        source_options = "--no-deps", "--no-binary=ad3", "--no-build-isolation"
        _run_module("pip", "download", _AD3, *source_options, "--dest", directory)
        with tarfile.open(next(Path(directory).glob("*.tar.gz"))) as archive:
            archive.extractall(directory, filter="data")
        source = Path(directory) / _AD3.replace("==", "-")
        bindings = source / "python" / "ad3"
        with (bindings / "extensions.pyx").open("a") as file:
            file.write(Path(__file__).with_name("ad3_bindings.pyx").read_text())
        # A non-void function without a return statement aborts under current compilers.
        for path in source.glob("examples/cpp/parsing/FactorTree.*"):
            text = path.read_text().replace("int RunCLE", "void RunCLE")
            path.write_text(text.replace("int FactorTree::RunCLE", "void FactorTree::RunCLE"))
        # The generated C++ in the release predates Python 3.11.
        _run_module("cython", "--cplus", "-2", *bindings.glob("*.pyx"))
        _run_module(
            "pip", "install", "--no-build-isolation", "--force-reinstall", "--no-deps", source
        )


def ensure_installed():
    if not _STAMP_FILE.exists() or _STAMP_FILE.read_text() != _REQUIREMENTS:
        print(f"Installing the peers into {ENVIRONMENT}", file=sys.stderr, flush=True)
        install_peers()


if __name__ == "__main__":
    install_peers()
