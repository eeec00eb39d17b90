"""Keypoint pairs in CSV and NumPy files."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.text import read_lines

_POINTS = ("x1", "y1", "x2", "y2")
_SIZES = ("width", "height", "width2", "height2")
_NAMES = (*_POINTS, *_SIZES, "pair", "scene")
_BLANKS = ("", "-", "na", "n/a", "#n/a", "null", "none")
_DELIMITERS = ",;\t|"
_SUMMARY = re.compile(
    r"(?i)(.* )?((sub-?)?totals?|sums?|means?|averages?|avg|median|count|min|max|std ?(dev)?)( .*|\W*)"
)
# A rounded summary is within both half a pixel and this share of its column's spread.
_ROUNDING_PX, _ROUNDING_SPREAD = 0.5, 0.02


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
    lines = read_lines(path)
    start, delimiter = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [_plain(name) for name in next(reader)]
    if twice := [name for name in _NAMES if header.count(name) > 1]:
        raise UniflowError(f"{path} has two columns named {twice[0]}: remove one")
    rows = {f"{path}, line {start + reader.line_num}": [cell.strip() for cell in cells] for cells in reader}
    rows = {where: cells for where, cells in rows.items() if any(cells) and list(map(_plain, cells)) != header}
    rows = _without_summaries(rows)
    columns: dict[str, list[Any]] = {name: [] for name in header if name in _NAMES}
    for where, cells in rows.items():
        if any(cells[len(header) :]):
            raise UniflowError(f"{where} has {len(cells)} cells under {len(header)} headings: check its separators")
        for name, cell in zip(header, cells + [""] * len(header), strict=False):
            if name in ("pair", "scene"):
                columns[name].append(cell)
            elif name in columns:
                columns[name].append(_number(cell, delimiter, f"{where}: {name}"))
    _refuse_unnamed_summary(np.column_stack([columns[name] for name in _POINTS]), list(rows))
    return {name: np.array(values) for name, values in columns.items()}


def _without_summaries(rows: dict[str, list[str]]) -> dict[str, list[str]]:
    """Leave out rows such as Total and Mean. But for Total, a word that several rows share is a scene's name."""
    counts = Counter(cell for cells in rows.values() for cell in cells)
    labels = {
        cell
        for cell, count in counts.items()
        if _SUMMARY.fullmatch(cell) and (count == 1 or _plain(cell) in ("total", "subtotal"))
    }
    return {where: cells for where, cells in rows.items() if labels.isdisjoint(cells)}


def _refuse_unnamed_summary(points: Float64, places: list[str]) -> None:
    """Refuse a row at the table's top or foot that is the sum or the mean of the rest. It could also be a keypoint."""
    for row, rest in ((0, points[1:]), (-1, points[:-1]), (-2, points[:-2])):
        if len(rest) < 2 or np.isnan(rest).all(axis=0).any() or (rest == rest[0]).all():
            continue
        tolerance = np.minimum(_ROUNDING_PX, _ROUNDING_SPREAD * np.nanstd(rest, axis=0))
        for kind, summary in (("sum", np.nansum(rest, axis=0)), ("mean", np.nanmean(rest, axis=0))):
            if np.isclose(points[row], summary, atol=tolerance).all():
                raise UniflowError(
                    f"{places[row]} holds the {kind} of the other rows, as a totals row does: "
                    "remove it, or if it is a keypoint, move it among the others"
                )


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
