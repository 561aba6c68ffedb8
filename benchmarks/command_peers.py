"""What users would write instead of the command: `python -m benchmarks.command_peers JOB IN OUT`.

Each job reads the same files, fits, scores every row and writes Parquet. None writes a transform
or a report.
"""

import glob
import pickle
import sys

import pyarrow as pa
from pyarrow import parquet

from benchmarks.input_files import WIDTH, lists

K = 16


def _embeddings(folder):
    for path in sorted(glob.glob(f"{folder}/*.parquet")):
        for batch in parquet.ParquetFile(path, pre_buffer=False).iter_batches(5 * WIDTH):
            yield batch["id"], batch["embedding"].flatten().to_numpy().reshape(-1, WIDTH)


def incremental_pca(source, target):
    from sklearn.decomposition import IncrementalPCA

    pca = IncrementalPCA(K)
    for _, x in _embeddings(source):
        pca.partial_fit(x)
    with open(f"{target}.pickle", "wb") as file:
        pickle.dump(pca, file)
    apply_pca(source, target)


def apply_pca(source, target):
    """Also the reconstruction error, as the command gives; not its Mahalanobis distance."""
    with open(f"{target}.pickle", "rb") as file:
        pca = pickle.load(file)
    batches = []
    for ids, x in _embeddings(source):
        scores = pca.transform(x)
        errors = ((x - pca.inverse_transform(scores)) ** 2).sum(1)
        batches.append(pa.record_batch({"id": ids, "pc": lists(scores), "error": errors}))
    parquet.write_table(pa.Table.from_batches(batches), target)


def pandas_pca(source, target):
    import pandas as pd
    from sklearn.decomposition import PCA

    PCA(4).set_output(transform="pandas").fit_transform(pd.read_csv(source)).to_parquet(target)


def pandas_mixture(source, target):
    import pandas as pd
    from sklearn.mixture import GaussianMixture

    x = pd.read_csv(source).to_numpy()
    mixture = GaussianMixture(K, random_state=0).fit(x)
    frame = pd.DataFrame(mixture.predict_proba(x)).add_prefix("responsibility")
    frame.assign(
        component=frame.to_numpy().argmax(1), log_prob=mixture.score_samples(x)
    ).to_parquet(target)


def local_reduce(source, target):
    from tft_ext import local

    table = parquet.read_table(source).combine_chunks()
    means = table["mean"].chunk(0).flatten().to_numpy().reshape(len(table), -1)
    covariances = table["covariance"].chunk(0).flatten().to_numpy().reshape(*means.shape, -1)
    nearest = local.nearest_component(
        means, covariances, local.reduce_mixture(means, covariances, K)
    )
    parquet.write_table(pa.table({"component": nearest}), target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
