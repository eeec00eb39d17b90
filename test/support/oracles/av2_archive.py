"""Validate and score a version 1 archive with av2's own tools, and print the figures as JSON."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

from av2.evaluation.scene_flow.eval import evaluate_zip, results_to_dict
from av2.evaluation.scene_flow.make_submission_archive import validate

official, archive = map(Path, sys.argv[1:])
with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
    ZipFile(archive).extractall(folder)
    validate(Path(folder), official / "val-masks.zip")
    figures = results_to_dict(evaluate_zip(official / "annotations", archive))
json.dump(figures, sys.stdout)
