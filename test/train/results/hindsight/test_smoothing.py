import numpy as np
import pytest

from uniflow_train.results.hindsight.smoothing import Agility, Displacements, smooth
from uniflow_train.results.hindsight.spool import Spool

TIMES_S = np.arange(60) * 0.1
VEHICLE = Agility(3.0, 2.0)


def steps_along(path_m, sigma_m, step=1, seed=0):
    start = np.arange(len(path_m) - step)
    noise_m = np.random.default_rng(seed).normal(0, sigma_m, (len(start), 2))
    information = np.tile(np.eye(2) / sigma_m**2, (len(start), 1, 1))
    return Displacements(start, start + step, path_m[step:] - path_m[:-step] + noise_m, information)


def speed_errors(found_m, path_m):
    return np.linalg.norm(np.diff(found_m - path_m, axis=0), axis=1) / 0.1


def test_braking_is_followed_without_lag_and_a_bad_match_is_disbelieved():
    speed = np.clip(15 - 6 * (TIMES_S - 2), 0, 15)
    path_m = np.cumsum(0.1 * speed)[:, None] * (0.6, 0.8)
    measured = steps_along(path_m, 0.02)
    measured.shift_m[10] += 1.0
    first_m = np.vstack([(0, 0), np.cumsum(steps_along(path_m, 0.05).shift_m, 0)])
    found_m, belief = smooth(TIMES_S, measured, VEHICLE, first_m)
    errors = speed_errors(found_m, path_m)
    assert errors.mean() < 0.6 * 0.25  # The measurements' own mean error is 0.25 m/s.
    assert errors.max() < 0.6
    assert belief[10] < 0.01 < 0.3 < np.delete(belief, 10).min()


def test_long_baselines_correct_a_steady_error_of_the_short_ones():
    path_m = TIMES_S[:, None] * (1.0, 0)
    biased = steps_along(0.8 * path_m, 0.02)
    both = Displacements.join(biased, steps_along(path_m, 0.02, step=8))
    alone, joined = (
        speed_errors(smooth(TIMES_S, each, Agility(0.3, 1.5), path_m)[0], path_m) for each in (biased, both)
    )
    assert joined.mean() < alone.mean() / 2


def test_a_measurement_across_a_wall_says_nothing_along_it():
    path_m = TIMES_S[:, None] * (2.0, 1.0)
    across = steps_along(path_m * (0, 1), 0.001, step=4)
    across.information[:, 0, 0] = 0
    found_m, _ = smooth(TIMES_S, Displacements.join(steps_along(path_m, 0.01), across), VEHICLE, path_m)
    assert (found_m[-1] - found_m[0]) / TIMES_S[-1] == pytest.approx((2, 1), abs=0.03)


def test_a_spool_is_a_queue_that_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("uniflow_train.results.hindsight.spool._FILE_BYTES", 1000)  # A few items to a file.
    spool, taken = Spool(tmp_path), []
    for number in range(100):
        spool.put(np.full(3, number))
        taken += [spool.take()[0] for _ in range(10 * (number % 20 == 19))]
    assert not list(tmp_path.iterdir())
    assert taken + [spool.take()[0] for _ in range(50)] == list(range(100))
    spool.close()
