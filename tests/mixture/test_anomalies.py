from pipelines import anomalies


def test_the_example_ranks_malignant_samples_above_unseen_benign_ones(tmp_path):
    areas = anomalies.main(str(tmp_path))
    assert areas["surprise"] > 0.9
    assert areas["residual"] > 0.8
