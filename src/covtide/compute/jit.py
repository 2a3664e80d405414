"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, releasing the GIL.

    Kernels that call each other belong in one file: the cache does not notice a change to a callee elsewhere.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the home folder can be written
        return numba.njit(**_OPTIONS)(function)
