"""A process that compiles the registration and the tracker, while its parent compiles the stages before them."""

import gc
import os
import sys
import threading

import numpy as np

from uniflow_core.models.lite.config import HIDDEN, LiteConfig, weight_shapes
from uniflow_core.models.lite.features import GUESSES
from uniflow_core.models.lite.measurement import Measurer
from uniflow_core.models.lite.objects import find_objects
from uniflow_core.models.lite.proposal import Proposal
from uniflow_core.ops.pillars import make_pillars
from uniflow_core.pipeline.warm_up import run_tracker
from uniflow_core.preprocess.ground import GroundSurface
from uniflow_core.preprocess.prepared import FlatWindow, LevelCloud, PreparedSweep


def rehearse() -> None:
    """Register and track one made-up object."""
    xyz = np.random.default_rng(0).random((50, 3), np.float32)
    window = FlatWindow((xyz, xyz), (0.0, 0.1), np.zeros(2))
    pillars = make_pillars(window.points)
    cells = len(pillars.coordinates)
    proposal = Proposal(
        hidden=np.zeros((cells, HIDDEN), np.float32),
        logit=np.ones(len(xyz), np.float32),
        guesses=np.ones((cells, GUESSES), np.float32),
    )
    objects = find_objects(xyz, proposal.logit, proposal.guesses, pillars, None)
    config = LiteConfig()
    arrays = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(config).items()}
    Measurer(config, arrays)(window, pillars, objects, proposal)
    ground = GroundSurface(np.zeros((2, 2), np.float32))
    run_tracker(PreparedSweep(LevelCloud.of(xyz, 0), ground, xyz, np.arange(len(xyz), dtype=np.int32), np.eye(4)))


def _end_with_parent() -> None:
    """The input ends however the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # Numba's objects mostly live on, so looking through them again and again is wasted.
    rehearse()
    os._exit(0)
