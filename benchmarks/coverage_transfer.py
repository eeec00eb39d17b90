"""Does coverage foretell transfer? Set it against the errors that benchmarks/cross_domain.py measured.

python benchmarks/coverage_transfer.py FOLDER
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from uniflow_train.coverage.command import Options, coverage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    results = json.loads((folder / "matrix.json").read_text())["results"]
    by_seed = defaultdict(list)
    for each in results:
        by_seed[each["model"].rpartition("-")[0], each["store"]].append(each["bucketed"]["dynamic"])
    errors = {pair: np.mean(own) for pair, own in by_seed.items()}
    sources, rows = sorted(folder.glob("*/train")), []
    targets = list(dict.fromkeys(store for _, store in errors))
    print("| Source | Target | Coverage | Mean distance | Error |\n|---|---|---|---|---|")
    for target in targets:
        with tempfile.TemporaryDirectory() as scratch:
            pairs = coverage(sources, folder / target, Path(scratch) / "report", Options())["pairs"]
        for pair in pairs:
            name, found = Path(pair["source"]).parent.name, pair["target_to_source"]
            rows.append((found["coverage"], found["mean_distance"], errors[name, target]))
            print(f"| {name} | {Path(target).parent} | {rows[-1][0]:.1%} | {rows[-1][1]:.3f} | {rows[-1][2]:.3f} |")
    table = np.array(rows)
    for column, name in enumerate(("coverage", "mean distance")):
        pooled = spearmanr(table[:, column], table[:, 2]).statistic
        within = [spearmanr(own[:, column], own[:, 2]).statistic for own in np.split(table, len(targets))]
        print(
            f"Spearman, {name} with error: {pooled:.2f} over {len(table)} pairs; for each target {np.round(within, 2)}"
        )


if __name__ == "__main__":
    main()
