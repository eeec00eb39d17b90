"""Reading the text files that users supply."""

from pathlib import Path

from uniflow_core.common.errors import UniflowError


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file."""
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UniflowError(f"{path} is not UTF-8 text: save it as UTF-8") from None
