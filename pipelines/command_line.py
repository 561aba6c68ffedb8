"""The `tft-ext` command from end to end: `python pipelines/command_line.py OUTPUT_DIR`.

Saves most of scikit-learn's wine table (178 wines, 13 measurements, 3 cultivars; Forina et al.,
from the UCI Machine Learning Repository) as CSV and fits a PCA for each cultivar. Then it scores
the other wines, one of them with a wrong label, which its distance gives away.
"""

import pathlib
import shlex
import subprocess
import sys

import pandas as pd
from sklearn.datasets import load_wine


def tft_ext(line, folder):
    print(f"$ tft-ext {line}", flush=True)
    subprocess.run(
        [sys.executable, "-m", "tft_ext.cli", *shlex.split(line)], cwd=folder, check=True
    )


def main(output):
    folder = pathlib.Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    wine = load_wine(as_frame=True)
    table = wine.data.assign(cultivar=wine.target_names[wine.target])
    new = table[::10].copy()
    new.loc[0, "cultivar"] = wine.target_names[2]
    table.drop(new.index).to_csv(folder / "wines.csv", index=False)
    new.to_csv(folder / "new.csv")  # The unnamed index is carried through, as column1.

    fit = "pca wines.csv --components 3 --standardize --key cultivar"
    tft_ext(f"{fit} --output model --overwrite", folder)
    tft_ext("apply model new.csv --output scored --overwrite", folder)

    scored = pd.read_parquet(folder / "scored/transformed").rename(columns={"column1": "wine"})
    odd = scored.nlargest(3, "mahalanobis_distance")[["wine", "cultivar", "mahalanobis_distance"]]
    print(odd.to_string(index=False))
    return odd


if __name__ == "__main__":
    main(sys.argv[1])
