"""How well a run's confidence foretells its mistakes."""

from typing import Any

import numpy as np

from keras_capsules.tasks import Coverage, Reliability

_BINS, _SHARES = 15, 20


def reliability_report(
    claims: np.ndarray, outcomes: np.ndarray, sureness: np.ndarray, is_right: np.ndarray
) -> dict[str, Any]:
    """The fields that a calibrated run adds to a `Report`.

    Args:
        claims: Probabilities, of any shape.
        outcomes: Whether each came true.
        sureness: For each row, what `min_confidence` is compared with.
        is_right: Whether each row's answer is.
    """
    bins = np.minimum(claims.ravel() * _BINS, _BINS - 1).astype(int)
    counts, claimed, found = (
        np.bincount(bins, weights) for weights in (None, claims.ravel(), outcomes.ravel())
    )
    return {
        "calibration_error": float(np.abs(claimed - found).sum() / claims.size),
        "reliability": [
            Reliability(confidence=float(total / n), accuracy=float(hits / n), examples=int(n))
            for n, total, hits in zip(counts, claimed, found, strict=True)
            if n
        ],
        "coverage": _coverage(sureness, is_right),
    }


def _coverage(sureness: np.ndarray, is_right: np.ndarray) -> list[Coverage]:
    """From the surest twentieth of the rows to all of them."""
    cuts = np.quantile(sureness, np.arange(_SHARES) / _SHARES, method="higher")
    # Rounded first, so that the threshold as it is printed gives these very rows.
    thresholds = np.unique(np.floor(cuts.astype("float64") * 1e4) / 1e4)[::-1]
    return [
        Coverage(
            answered=float((answered := sureness >= threshold).mean()),
            accuracy=float(is_right[answered].mean()),
            min_confidence=threshold,
        )
        for threshold in thresholds.tolist()
    ]
