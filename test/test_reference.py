"""The files that repeat the settings and the version agree with their source.

`python test/test_reference.py` prints the docs' tables.
"""

import json
import re
from pathlib import Path

import yaml

from uniflow_core import __version__
from uniflow_core.models.weights import load_weights
from uniflow_ros.settings import NodeSettings
from uniflow_train.stores.augmentation import Augmentation
from uniflow_train.training.config import TrainConfig, read_config

ROOT = Path(__file__).parents[1]
PAGES = {NodeSettings: "reference/settings.md", TrainConfig: "guides/training.md", Augmentation: "guides/training.md"}


def table(schema):
    rows = ["| Name | Default | Meaning |", "|---|---|---|"]
    for name, field in schema.model_fields.items():
        is_section = hasattr(field.default, "model_dump")
        default = "required" if field.is_required() else "see below" if is_section else f"`{json.dumps(field.default)}`"
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(rows)


def test_the_docs_list_every_setting():
    for schema, page in PAGES.items():
        assert table(schema) in (ROOT / "docs" / page).read_text()


def test_the_parameter_file_holds_the_defaults():
    values = yaml.safe_load((ROOT / "config/flow.yaml").read_text())["/**"]["ros__parameters"]
    assert values == NodeSettings().model_dump()


def test_the_shipped_model_was_trained_to_the_end_of_the_committed_configuration():
    config, record = read_config(ROOT / "config/train_default_stage4.yaml"), load_weights().training
    assert (TrainConfig.model_validate(record["config"]), record["step"]) == (config, config.steps)


def test_the_versions_agree():
    assert re.search('version="(.*)"', (ROOT / "setup.py").read_text())[1] == __version__
    assert re.search("<version>(.*)</version>", (ROOT / "package.xml").read_text())[1] == __version__


if __name__ == "__main__":
    print(*map(table, PAGES), sep="\n\n")
