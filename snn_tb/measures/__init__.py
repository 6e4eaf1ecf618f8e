"""Measures of runs, spikes and behaviour. The same functions apply to simulated and to experimental data."""

import pkgutil

import lazy_loader

_public_modules = [info.name for info in pkgutil.iter_modules(__path__) if not info.name.startswith("_")]
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, _public_modules)
