"""The Tensor Brain as a network of spiking neurons, checked against its exact equations."""

import sys

# This file is plain enough for any Python to read, so that an old one gets here and not to a syntax error.
if sys.version_info < (3, 14):
    raise ImportError(
        "snn-tb needs Python 3.14 or newer, and this is " + sys.version.split()[0] + ". Use a newer one, or `uv run`."
    )

from importlib.metadata import version

import lazy_loader

__version__ = version("snn-tb")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
