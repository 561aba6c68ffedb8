"""The examples in pipelines/ run, and find what they say."""

import logging

import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from pipelines import digits, groups, plain_beam, topics

PIXELS, DIGITS = load_digits(return_X_y=True)


def test_digits(tmp_path):
    try:
        explained, agreement = digits.main(str(tmp_path))
    finally:
        logging.disable(logging.NOTSET)
    assert explained == pytest.approx(PCA(16).fit(PIXELS).explained_variance_ratio_.sum())
    assert agreement > 0.8
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_plain_beam(tmp_path):
    for digit, model in enumerate(plain_beam.main(str(tmp_path))):
        expected = PCA(0.9).fit(PIXELS[digit == DIGITS]).explained_variance_ratio_
        assert model.explained_variance_ratio == pytest.approx(expected)


def test_topics(tmp_path):
    assert topics.main(str(tmp_path)) > 0.8


def test_groups(tmp_path):
    assert groups.main(str(tmp_path)) == {"within_species": 3, "overall": 0}
