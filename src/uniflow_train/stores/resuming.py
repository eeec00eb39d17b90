"""What a store already holds, for the commands that fill one over several runs."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from uniflow_core.common.errors import UniflowError
from uniflow_train.stores.store import LockedSceneError, NewerFormatError, Scene, find_scenes


def present_scenes(
    store: Path, is_replaceable: Callable[[Path], bool], verb: str
) -> Iterator[tuple[Path, dict[str, Any] | None]]:
    """Yield each scene with its attributes, or with None if it is damaged and may be replaced."""
    for path in find_scenes(store):
        try:
            with Scene(path) as scene:
                attributes = scene.attributes | {"source": scene.source}
        except (NewerFormatError, LockedSceneError):
            raise
        except UniflowError as error:
            if not path.exists():  # Another shard has just removed it.
                continue
            if not is_replaceable(path):
                raise UniflowError(f"{error}; to {verb} it again, remove it or pass --force") from None
            attributes = None
        yield path, attributes
