"""Fair incentives for sources that train one model together.

Lin et al. 2023, "Fair yet Asymptotically Equal Collaborative Learning", arXiv:2306.05764. The
sources are valued until their values settle, and then get the newest model more often the more
they are worth.
"""

import math

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from rewardsmith.core.errors import InputError
from rewardsmith.mechanisms.arrays import Floats, array, unit_rows, within

_GRID = 4001


def cosine_credit(updates: ArrayLike) -> Floats:
    """The cosine of each source's update with the total, which stands in for a Shapley value.

    `updates` has a row for each source. Each is scaled to length 1 before they are added, so that
    a source gains nothing by a large update. One with no update gets 0.
    """
    units = unit_rows(array("updates", updates, None, None))
    return units @ unit_rows(units.sum(0))


def shift_p_value(credits: ArrayLike, window: int = 15) -> float:
    """Hotelling's test that the last `window` rounds have not shifted the mean credit.

    T² = n·(ψ − ψ₀)ᵀ S⁻¹ (ψ − ψ₀), where ψ and S are the mean and covariance of all n rounds, and
    ψ₀ is the mean before the window. `credits` has a row for each round.
    """
    credits = array("credits", credits, None, None)
    rounds, sources = credits.shape
    within("window", window, 1)
    if rounds - window <= sources:
        raise InputError("the test needs more rounds before the window than there are sources")
    covariance = np.atleast_2d(np.cov(credits.T))
    covariance[np.abs(covariance) < 1e-20] = 0  # the rounding of a credit that never changes
    if not (rank := int(np.linalg.matrix_rank(covariance, hermitian=True))):
        return 1.0
    shift = credits.mean(0) - credits[:-window].mean(0)
    t_squared = rounds * shift @ np.linalg.pinv(covariance, hermitian=True) @ shift
    # (n − p)/(p·(n − 1))·T² is F(p, n − p), whose tail is an incomplete beta function.
    end = (rounds - 1) / (rounds - 1 + float(t_squared))
    return float(mpmath.betainc((rounds - rank) / 2, rank / 2, 0, min(end, 1), regularized=True))


def chosen_sources(
    credit: ArrayLike, seed: int, *, share: float = 0.4, sharpness: float = 150.0
) -> list[int]:
    """Those that get the newest model in a round, drawn without replacement by softmax(β·ψ)."""
    logits, count = _draws(credit, share, sharpness)
    keys = logits + np.random.default_rng(seed).gumbel(size=len(logits))
    return sorted(np.argsort(-keys)[:count].tolist())


def mean_staleness(credit: ArrayLike, *, share: float = 0.4, sharpness: float = 150.0) -> Floats:
    """How many rounds old each source's model is, on average: (1 − q)/q.

    Its chance q of being drawn is that of its logit plus Gumbel noise being among the largest,
    which is integrated here.
    """
    logits, count = _draws(credit, share, sharpness)
    chances = []
    for source, own in enumerate(logits):
        noise = np.linspace(-5, logits.max() - own + 30, _GRID)
        ahead = np.eye(count, 1).repeat(_GRID, axis=1)  # the chance that so many others lead it
        for other in np.delete(logits, source):
            behind = np.exp(-np.exp(np.minimum(other - own - noise, 700)))
            ahead[1:] = ahead[1:] * behind + ahead[:-1] * (1 - behind)
            ahead[0] *= behind
        density = np.exp(-noise - np.exp(-noise))
        chances.append(density @ ahead.sum(0) / density.sum())
    return np.array([max(1 / chance - 1, 0) for chance in chances], float)


def _draws(credit: ArrayLike, share: float, sharpness: float) -> tuple[Floats, int]:
    within("share", share, 0, 1)
    within("sharpness", sharpness, 0, 300)  # beyond it, a chance may be too small for a float
    logits = sharpness * array("credit", credit, None)
    return logits, max(math.floor(share * len(logits) + 1e-9), 1)
