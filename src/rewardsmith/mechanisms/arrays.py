"""Checks, rescales and ranks the arrays and numbers that the mechanisms take."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rewardsmith.core.errors import InputError

Floats = NDArray[np.float64]
ROUNDING = 1e-6


def array(name: str, values: ArrayLike, *shape: int | None) -> Floats:
    """Finite numbers, in this shape if one is given. None allows any size."""
    try:
        found = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    if not found.size or not np.isfinite(found).all():
        raise InputError(f"{name} must hold finite numbers, and at least one")
    sizes = zip(shape, found.shape, strict=False)
    if shape and (len(shape) != found.ndim or any(n not in (None, size) for n, size in sizes)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have the shape [{wanted}], not {list(found.shape)}")
    return found


def distribution(name: str, values: ArrayLike, *shape: int | None) -> Floats:
    found = array(name, values, *shape)
    if found.min() < 0 or abs(found.sum() - 1) > ROUNDING:
        raise InputError(f"{name} must hold probabilities that sum to 1")
    return found


def ranks(values: Floats) -> Floats:
    """From 1. Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    mean_ranks: Floats = counts.cumsum() - (counts - 1) / 2
    return mean_ranks[inverse]


def within(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high:
        wanted = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {wanted}, not {value}")


def positive(**numbers: float) -> None:
    for name, value in numbers.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be a finite number above 0, not {value}")


def unit_rows(vectors: Floats) -> Floats:
    """Each vector at length 1. Zeros stay zeros."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
