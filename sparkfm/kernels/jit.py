"""Numba decorators with the compilation options of all kernels."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered and fused, but NaN and infinity are preserved, so that divergence is detected.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
_OPTIONS["no_cfunc_wrapper"] = True  # No kernel is passed as a function pointer, and the wrapper takes time to compile.


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, release the GIL, and cache the native code on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the installation nor the user's cache directory is writable.
        return numba.njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile `function` into the kernels that call it."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def inline_compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` once, and let LLVM inline it. With nested helpers, `inline` takes many times as long."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
