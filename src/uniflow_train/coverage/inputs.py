"""From whatever a path holds to a bag of flow vectors."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from uniflow_core.common.errors import UniflowError
from uniflow_train.coverage import images, lidar, vectors
from uniflow_train.coverage.vectors import IMAGES, RECORDING, STORE, Recipe, VectorBag
from uniflow_train.recordings.bag_files import METADATA, storage_kind


@dataclass(frozen=True)
class Reading:
    """How datasets are read and sampled."""

    size: int = 200_000
    seed: int = 0
    topic: str | None = None
    image_size: tuple[int, int] | None = None
    warn: Callable[[str], None] | None = None
    """Hears of what a recording has lost. Without it, one that is not whole is refused."""


class Input:
    """A dataset whose kind is known, but which has not been read."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise UniflowError(f"{path} does not exist: give a store, an annotated bag, image flow or a saved bag")
        self.path = path
        suffix = path.suffix.lower()
        self.saved = vectors.load(path) if suffix == ".npz" and path.is_file() else None
        if self.saved is not None:
            self.kind = self.saved.kind
        elif suffix == ".h5" or any(path.glob("*.h5")) or any(path.glob("*/*.h5")):
            self.kind = STORE
        elif any(map(storage_kind, (path, *(path.parent if path.name == METADATA else path).glob("*")))):
            self.kind = RECORDING
        else:
            self.kind = IMAGES
            self._files = images.find_files(path)
            if not self._files:
                raise UniflowError(
                    f"{path} holds no scenes, no rosbag, and no {', '.join(images.SUFFIXES)} file: check the path"
                )

    def check(self, recipe: Recipe) -> None:
        """Refuse a saved bag that was made another way."""
        for name, value in asdict(self.saved.recipe if self.saved else recipe).items():
            if value != getattr(recipe, name):
                raise UniflowError(
                    f"{self.path} was saved with {name} {value}, and this run has {getattr(recipe, name)}: "
                    f"set --{name.replace('_', '-')} to match, or read its dataset again"
                )

    def read(self, recipe: Recipe, reading: Reading) -> VectorBag:
        """Return its bag, which is not empty."""
        if self.saved is not None:
            return self.saved.subsampled(reading.size, reading.seed)
        if self.kind == STORE:
            frames = lidar.store_frames(self.path, recipe)
        elif self.kind == RECORDING:
            frames = lidar.recording_frames(self.path, recipe, reading.topic, reading.warn)
        else:
            frames = images.image_frames(self._files, reading.image_size)
        bag = vectors.collect(frames, recipe, reading.size, reading.seed)
        if not len(bag):
            what, remedy = ("moving", "pass --points all") if recipe.points == "moving" else ("labelled", "check it")
            raise UniflowError(f"{self.path} gives an empty bag, as nothing in the square is {what}: {remedy}")
        return replace(bag, kind=self.kind, origin=str(self.path.resolve()))
