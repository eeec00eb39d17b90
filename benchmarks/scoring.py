"""The figures that the accuracy benchmarks share, from a table with one row per point."""

import numpy as np

from uniflow_core import Flow

SPEED, ERROR, ESTIMATE, GROUP, RANGE, CONFIDENCE = range(6)
MOVING_M_S, BUCKET_M_S, MIN_CELL_POINTS = 0.5, 0.4, 30


def table(xyz: np.ndarray, truth: np.ndarray, group: np.ndarray, flow: Flow) -> np.ndarray:
    """Compare a flow with true velocities. What is not estimated counts as standing still."""
    estimate = np.nan_to_num(flow.velocities)
    speed, error, estimated, range_m = (
        np.linalg.norm(each, axis=1) for each in (truth, estimate - truth, estimate, xyz[:, :2])
    )
    confidence = np.full(len(xyz), np.nan) if flow.confidence is None else flow.confidence
    return np.stack([speed, error, estimated, group, range_m, confidence], axis=1, dtype=np.float32)


def normalised_error(rows: np.ndarray) -> float:
    """Return error over speed, averaged over the cells of class and speed. Calling everything still scores 1."""
    rows = rows[rows[:, SPEED] >= MOVING_M_S]
    cell = (rows[:, GROUP] * 1000 + rows[:, SPEED] // BUCKET_M_S).astype(int)
    full = np.bincount(cell) >= MIN_CELL_POINTS
    ratios = np.bincount(cell, rows[:, ERROR])[full] / np.bincount(cell, rows[:, SPEED])[full]
    return float(ratios.mean()) if len(ratios) else np.nan


def still_figures(rows: np.ndarray) -> tuple[float, float]:
    """Return the still points' mean error over 0.1 s in cm, and the share of them that is called moving."""
    rows = rows[rows[:, SPEED] < MOVING_M_S]
    return 10 * float(rows[:, ERROR].mean()), float((rows[:, ESTIMATE] >= MOVING_M_S).mean())


def confidence_halves(rows: np.ndarray) -> tuple[float, float]:
    """Return error over true speed for the more and the less confident half of the points called moving.

    A false mover counts as 1.
    """
    rows = rows[rows[:, ESTIMATE] >= MOVING_M_S]
    rows = rows[np.argsort(-rows[:, CONFIDENCE], kind="stable")]
    share = np.where(rows[:, SPEED] >= MOVING_M_S, rows[:, ERROR] / np.maximum(rows[:, SPEED], MOVING_M_S), 1)
    return float(share[: len(share) // 2].mean()), float(share[len(share) // 2 :].mean())
