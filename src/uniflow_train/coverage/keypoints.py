"""Keypoint pairs in CSV and NumPy files."""

import codecs
import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError

_POINTS, _SIZES = ("x1", "y1", "x2", "y2"), ("width", "height", "width2", "height2")
_NAMES = (*_POINTS, *_SIZES, "pair", "scene")
_BLANKS = ("", "-", "na", "n/a", "#n/a", "null", "none")
_DELIMITERS = ",;\t|"


def read_pairs(path: Path, size: tuple[int, int] | None) -> Iterator[tuple[str, Float64]]:
    """Yield each image pair's scene and its (N, 8) rows: both keypoints, then both images' widths and heights."""
    columns = _read_numpy(path) if path.suffix.lower().startswith(".np") else _read_csv(path)
    if missing := [name for name in _POINTS if name not in columns]:
        raise UniflowError(f"{path} has no {missing[0]}: keypoint pairs need {', '.join(_POINTS)}")
    if "width" not in columns or "height" not in columns:
        if size is None:
            raise UniflowError(f"{path} has no width and height, which the crop needs: add them, or give --image-size")
        columns |= {"width": size[0], "height": size[1]}
    columns = {"width2": columns["width"], "height2": columns["height"], "pair": 0} | columns
    *numbers, pair, scene = np.broadcast_arrays(*(({"scene": columns["pair"]} | columns)[name] for name in _NAMES))
    rows = np.column_stack(numbers).astype(np.float64)
    is_labelled = np.isfinite(rows[:, :4].sum(axis=1))
    if not (rows[is_labelled, 4:] > 0).all():
        raise UniflowError(f"{path} has a keypoint whose image's width or height is not positive: fill it in")
    keys = np.char.add(np.char.add(scene.astype(str), "\n"), pair.astype(str))
    order = np.argsort(keys, kind="stable")
    for own in np.split(order, np.unique(keys[order], return_index=True)[1])[1:]:
        yield str(scene[own[0]]), rows[own[is_labelled[own]]]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _read_numpy(path: Path) -> dict[str, Any]:
    loaded = np.load(path)  # It refuses pickles.
    if isinstance(loaded, Mapping):
        with loaded:  # type: ignore[attr-defined]
            return {_plain(name): np.ravel(loaded[name]) for name in loaded if _plain(name) in _NAMES}
    if loaded.ndim not in (2, 3) or loaded.shape[-1] not in (4, 6, 8):
        raise UniflowError(
            f"{path} has shape {loaded.shape}: give (keypoints, 4, 6 or 8), or (pairs, keypoints, 4, 6 or 8), "
            f"in the order {', '.join(_NAMES[:8])}"
        )
    pair = np.arange(len(loaded)).repeat(loaded.shape[1]) if loaded.ndim == 3 else 0
    return dict(zip(_NAMES, loaded.reshape(-1, loaded.shape[-1]).T, strict=False)) | {"pair": pair}


def _read_csv(path: Path) -> dict[str, Any]:
    data = path.read_bytes()  # Excel saves in the local code page, or as UTF-16. Only the scenes' names can differ.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if is_wide else "utf-8-sig", "backslashreplace").splitlines()
    start, delimiter = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [_plain(name) for name in next(reader)]
    if twice := [name for name in _NAMES if header.count(name) > 1]:
        raise UniflowError(f"{path} has two columns named {twice[0]}: remove one")
    columns: dict[str, list[Any]] = {name: [] for name in header if name in _NAMES}
    for cells in reader:
        where, cells = f"{path}, line {start + reader.line_num}", [cell.strip() for cell in cells]
        if not any(cells) or list(map(_plain, cells)) == header:
            continue
        if any(cells[len(header) :]):
            raise UniflowError(f"{where} has {len(cells)} cells under {len(header)} headings: check its separators")
        for name, cell in zip(header, cells + [""] * len(header), strict=False):
            if name in columns:
                columns[name].append(
                    cell if name in ("pair", "scene") else _number(cell, delimiter, f"{where}: {name}")
                )
    return {name: np.array(values) for name, values in columns.items()}


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the header's line, below any title, and the separator that makes it one."""
    for number, line in enumerate(lines[:50]):
        for delimiter in _DELIMITERS:
            if {*_POINTS} <= {*map(_plain, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))}:
                return number, delimiter
    raise UniflowError(f"{path} has no header with the columns {', '.join(_POINTS)}: name them in its first line")


def _number(cell: str, delimiter: str, where: str) -> float:
    """Where commas do not part the cells, one is a decimal comma."""
    if cell.lower() in _BLANKS:
        return np.nan
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) and delimiter != ";":
        raise UniflowError(f"{where} is {cell}, whose comma could mark decimals or thousands: write it without one")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise UniflowError(f"{where} is {cell!r}: give a plain number, or leave it empty") from None
