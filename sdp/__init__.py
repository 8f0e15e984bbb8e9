"""Semantic dependency parsing on `structpred`. Torch is imported only by the names that need it."""

import lazy_loader

from sdp.graphs.display import register_renderer as _register_renderer

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# `draw` is resolved on the first call, so that start-up does not import `sdp.pictures`.
_register_renderer(lambda graph: __getattr__("draw")(graph))
