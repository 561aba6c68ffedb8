"""The laws that let any runner cut, order and move the work, on every aggregator."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from scipy import sparse

from tests.oracles import assert_same, blobs
from tft_ext.core.aggregator import Aggregator
from tft_ext.core.batch import Batch
from tft_ext.core.statistics import aggregator_for

N, D = 90, 4


def rows(width=D):
    x, _ = blobs(N, width, 3)
    return Batch(x + 1e3, np.random.default_rng(1).integers(1, 4, N).astype(float))


def components():
    factors = np.random.default_rng(2).standard_normal((N, D, D))
    return dataclasses.replace(rows(), covariances=factors @ factors.swapaxes(1, 2) + np.eye(D))


def gapped():
    batch = rows()
    batch.x[np.random.default_rng(3).random(batch.x.shape) < 0.1] = np.nan
    return batch


def thin():
    return Batch(sparse.csr_array(sparse.random(N, 60, 0.03, random_state=4)), rows().weights)


def keyed(batch, text=True):
    keys = np.arange(N) // 30
    return dataclasses.replace(batch, keys=keys.astype(str).astype(object) if text else keys)


def later_pass(number):
    """The randomized solver's second pass, or with -1 its last."""
    step, steps = aggregator_for("pca_model", output_dim=2, solver="randomized"), []
    while isinstance(step, Aggregator):
        steps.append(step)
        step = Aggregator.fit(step, rows(40))
    return steps[number], rows(40)


def case(function, batch, **options):
    return lambda: (aggregator_for(function, **options), batch)


CASES = {
    "covariance": case("covariance", rows()),
    "pca": case("pca_model", rows(), output_dim=2),
    "pca, standardized": case("pca_model", rows(), standardize=True),
    "pca, wider than long": case("pca_model", rows(400), output_dim=2),
    "pca, gaps filled": case("pca_model", gapped(), output_dim=2, nan_policy="mean"),
    "pca, gaps omitted": case("pca_model", gapped(), output_dim=2, nan_policy="omit"),
    "pca, sparse": case("pca_model", thin(), output_dim=2),
    "randomized, first pass": case("pca_model", rows(40), output_dim=2, solver="randomized"),
    "randomized, sketch": lambda: later_pass(1),
    "randomized, last pass": lambda: later_pass(-1),
    "reduce": case("reduce_mixture", components(), num_components=3),
    "fit": case("gaussian_mixture", rows(), num_components=3),
    "pca per key": case("pca_model_per_key", keyed(gapped()), output_dim=2, nan_policy="omit"),
    "reduce per key": case("reduce_mixture_per_key", keyed(components(), False), num_components=3),
    "fit per key": case("gaussian_mixture_per_key", keyed(rows()), num_components=1),
}


class Subject:
    def __init__(self, name):
        self.aggregator, self.batch = CASES[name]()
        self.tolerance = 1e-5 if "randomized" in name else 1e-7
        self.expected = self.result(self.of(self.batch))

    def of(self, *batches):
        accumulator = self.aggregator.empty()
        for batch in batches:
            accumulator = self.aggregator.add(accumulator, batch)
        return self.aggregator.flush(accumulator)

    def moved(self, accumulator):
        return self.aggregator.decode(self.aggregator.encode(accumulator))

    def result(self, accumulator):
        result = self.aggregator.finish(accumulator)
        while isinstance(result, Aggregator):
            result = result.fit(self.batch)
        return result

    def check(self, accumulator):
        assert_same(self.result(accumulator), self.expected, self.tolerance)


@pytest.fixture(params=CASES, scope="module")
def subject(request):
    return Subject(request.param)


def test_empty_changes_nothing(subject):
    merge, whole = subject.aggregator.merge, subject.batch
    for nothing in (subject.aggregator.empty, lambda: subject.of(whole[:0])):
        subject.check(merge(subject.of(whole), subject.moved(nothing())))
        subject.check(merge(subject.moved(nothing()), subject.of(whole)))


@pytest.mark.parametrize("seed", range(4))
def test_any_order_batching_and_sharding_agree(subject, seed):
    random = np.random.default_rng(seed)
    cuts = np.sort(random.integers(0, N + 1, 11))
    batches = [subject.batch[part] for part in np.split(random.permutation(N), cuts)]
    shards = [subject.of(*batches[start : start + 2]) for start in range(0, 12, 2)]
    while len(shards) > 1:
        first, second = (shards.pop(random.integers(len(shards))) for _ in range(2))
        merged = subject.aggregator.merge(first, second)
        shards.append(subject.moved(merged) if random.random() < 0.5 else merged)
    subject.check(shards[0])


def test_one_row_a_shard_agrees(subject):
    total = subject.aggregator.empty()
    for row in range(N):
        total = subject.aggregator.merge(total, subject.moved(subject.of(subject.batch[[row]])))
    subject.check(total)


def test_bytes_round_trip_and_can_be_added_to(subject):
    half = subject.moved(subject.of(subject.batch[:40]))
    subject.check(subject.moved(subject.aggregator.add(half, subject.batch[40:])))


def test_batches_and_merged_accumulators_are_left_alone(subject):
    batch = copy.deepcopy(subject.batch)
    other = subject.of(batch[40:])
    before = pickle.dumps(batch), subject.aggregator.encode(other)
    total = subject.aggregator.merge(subject.aggregator.empty(), other)
    total = subject.aggregator.add(total, batch[:40])
    subject.check(total)
    subject.check(total)  # Finishing does not use it up.
    assert (pickle.dumps(batch), subject.aggregator.encode(other)) == before


def test_a_weight_of_two_is_a_repeated_row(subject):
    batch = subject.batch
    repeated = batch[np.repeat(np.arange(N), batch.weights.astype(int))]
    result = subject.result(subject.of(dataclasses.replace(repeated, weights=None)))
    actual, expected = (getattr(r, "models", r) for r in (result, subject.expected))
    if not isinstance(expected, np.ndarray):
        counts = {
            name: getattr(expected, name)
            for name in ("count", "num_omitted", "steps")
            if hasattr(expected, name)
        }
        actual = dataclasses.replace(actual, **counts)
    assert_same(actual, expected, 1e-5)


def test_damaged_bytes_are_refused(subject):
    data = subject.aggregator.encode(subject.of(subject.batch))
    for at in np.random.default_rng(0).integers(0, len(data), 20):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for bad in (data[:at], flipped):
            with pytest.raises(ValueError, match="accumulator"):
                subject.aggregator.decode(bad)


def test_another_statistics_bytes_are_refused(subject):
    other = aggregator_for("pca_model", output_dim=3, nan_policy="omit")
    with pytest.raises(ValueError, match="was made for"):
        subject.aggregator.decode(other.encode(other.add(other.empty(), rows())))
