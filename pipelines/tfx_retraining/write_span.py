"""Writes one of two spans of example data: python write_span.py DATA_FOLDER SPAN

The rows are half of the Breast Cancer Wisconsin (Diagnostic) data set (Wolberg, Street and
Mangasarian), which scikit-learn ships. A tenth of the values outside the "mean" columns are left
blank, so that SchemaGen finds those features optional.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn import datasets


def write_span(data: Path, span: int) -> None:
    table = datasets.load_breast_cancer(as_frame=True).frame[span - 1 :: 2]
    table = table.rename(columns=lambda name: name.replace(" ", "_"))
    optional = table.columns.str.contains("error|worst")
    blank = optional & (np.random.default_rng(span).random(table.shape) < 0.1)
    folder = data / f"span-{span}"
    folder.mkdir(parents=True, exist_ok=True)
    table.mask(blank).to_csv(folder / "rows.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes one span of example data.")
    parser.add_argument("data", type=Path)
    parser.add_argument("span", type=int, choices=[1, 2])
    write_span(**vars(parser.parse_args()))
