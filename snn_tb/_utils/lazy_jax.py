"""JAX and Optax, imported on first use. A run whose model is in the cache then starts a second sooner, and can fork."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["jax", "jnp", "optax"]


class _LazyModule:
    """A proxy for a module. Unlike `importlib.util.LazyLoader`, it supports submodules, and is not in `sys.modules`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Introspection, as by `inspect` or `pickle`, must not import the module.
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import optax
else:
    jax, jnp, optax = map(_LazyModule, ("jax", "jax.numpy", "optax"))
