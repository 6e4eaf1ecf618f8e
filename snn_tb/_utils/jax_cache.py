"""Points JAX's persistent compilation cache at snn-tb's cache directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from snn_tb._utils import cache
from snn_tb._utils.hashing import hash_values
from snn_tb._utils.lazy_jax import jax

MAX_CACHE_BYTES = 2**30


@contextmanager
def use_jax_cache() -> Iterator[None]:
    """Keep the programs that JAX compiles inside the block on disk, and restore its settings afterwards.

    A cache directory that the user has configured for JAX takes precedence. Each processor type has its own
    subdirectory, because the machines of a cluster may share a home directory.
    """
    from jax.experimental.compilation_cache import compilation_cache

    directory = cache.get_cache_directory() / f"jax-{hash_values(cache.get_processor_description())}"
    settings = {
        "jax_compilation_cache_dir": str(directory),
        "jax_compilation_cache_max_size": MAX_CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    with ExitStack() as cleanup:
        with suppress(OSError):  # A read-only cache directory only costs compilation time.
            if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                cleanup.callback(compilation_cache.reset_cache)
                for name, value in settings.items():
                    cleanup.callback(jax.config.update, name, getattr(jax.config, name))
                    jax.config.update(name, value)
        yield
