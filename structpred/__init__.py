"""Factor graphs: build them in bulk, solve them with AD³, and check the answer with CP-SAT."""

import lazy_loader

# Names load on first use, so that `--help` and the file helpers do not wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("nn")  # a star import should not load torch
