"""The binary formats, and several files as one table."""

import gzip
import pathlib

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from pyarrow import parquet

from tft_ext.cli.errors import InputError
from tft_ext.cli.formats import npy, tfrecord
from tft_ext.cli.formats import parquet as parquet_format

X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def _many_chunks_and_parts(monkeypatch):
    for module in (npy, parquet_format):
        monkeypatch.setattr(module, "CHUNK_BYTES", 100)
        monkeypatch.setattr(module, "PART_BYTES", 250)
    monkeypatch.setattr(tfrecord, "CHUNK_BYTES", 800)


def write_parquet(name="rows.parquet", **columns):
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), name, row_group_size=10)
    return name


def write_examples(rows, name="rows.tfrecord"):
    with tf.io.TFRecordWriter(name) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, values in row.items():
                kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
                getattr(example.features.feature[key], kind[type(values[0])]).value.extend(values)
            writer.write(example.SerializeToString())
    return name


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)]
)
def test_parquet_lists_are_vectors(read, kind):
    ids = list(map(str, range(50)))
    names, x, carried = read(write_parquet(id=ids, e=pa.array(X.tolist(), kind)))
    assert (names, carried, x.dtype) == (["e[0]", "e[1]", "e[2]"], {"id": ids}, np.float32)
    np.testing.assert_array_equal(x, X)


def test_parquet_nulls_are_missing_values(read):
    write_parquet(n=[1, None, 3], e=[[1.0, None], [3.0, 4.0], None], flag=[True, False, None])
    _, x, carried = read("rows.parquet", "--nan-policy", "omit")
    np.testing.assert_array_equal(x, [[1, 1, np.nan], [np.nan, 3, 4], [3, np.nan, np.nan]])
    assert carried == {"flag": [True, False, None]}


@pytest.mark.parametrize(
    ("last", "cause"), [([1.0], "holds 1 values where 3"), ([1, np.nan, 3], "entry 1 is missing")]
)
def test_a_bad_list_is_named_by_its_row_in_the_file(read, last, cause):
    with pytest.raises(InputError, match=rf"rows\.parquet, row 51, column 'e': {cause}"):
        read(write_parquet(e=[*X.tolist(), last]))


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f8"), (9 * X).astype("i2")])
def test_npy_in_any_order_and_type(read, array):
    np.save("rows.npy", array)
    np.testing.assert_array_equal(read("rows.npy")[1], array)


def test_npy_records_are_columns(read):
    np.save("rows.npy", np.array([("a", 1.5, 2)], [("name", "U3"), ("u", "f8"), ("v", "i4")]))
    names, x, carried = read("rows.npy")
    assert (names, x.tolist(), carried) == (["u", "v"], [[1.5, 2]], {"name": ["a"]})


def test_npy_is_never_unpickled(read):
    np.save("rows.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="pickled"):
        read("rows.npy")


def test_examples_with_an_optional_feature_in_gzipped_shards(read):
    rows = [
        {"e": x, "id": [b"r"]} | ({"n": [i]} if i < 40 else {}) for i, x in enumerate(X.tolist())
    ]
    content = pathlib.Path(write_examples(rows)).read_bytes()
    pathlib.Path("a.tfrecord-00000-of-00002.gz").write_bytes(gzip.compress(content))
    pathlib.Path("a.tfrecord-00001-of-00002").touch()
    _, x, carried = read("a.*", "--columns", "e,n", "--nan-policy", "omit")
    np.testing.assert_array_equal(x, np.c_[X, np.r_[np.arange(40), [np.nan] * 10]])
    assert carried == {"id": [[b"r"]] * 50}


def test_a_feature_that_appears_late_is_not_dropped(read):
    with pytest.raises(InputError, match="row 51, column 'late'"):
        read(write_examples([{"a": [1.0]}] * 50 + [{"a": [1.0], "late": [2.0]}]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rows.tfrecord", ", row 50: the record is truncated"),
        ("rows.npy", ": the file is truncated"),
        ("rows.parquet", ": cannot be read as Parquet"),
    ],
)
def test_a_truncated_file_is_refused(read, name, cause):
    write_examples({"e": x} for x in X.tolist())
    write_parquet(e=X.tolist())
    np.save("rows.npy", X)
    pathlib.Path(name).write_bytes(pathlib.Path(name).read_bytes()[:-5])
    with pytest.raises(InputError, match=name + cause):
        read(name)


@pytest.mark.parametrize("inputs", [["data"], ["data/*.csv", "data/*/*"], ["d*", "data/1.csv"]])
def test_files_of_a_table_may_differ_in_format_order_and_case(read, inputs):
    write_parquet("data/more/3.parquet", a=[5], id=["z"], b=[6.0])
    for name, text in [
        ("1.csv", "a,b,id\n1,2,x\n"),
        ("2.csv", "ID;B;A\ny;4;3\n"),
        ("2_empty.csv", "a,b,id\n"),
        ("_SUCCESS", ""),
        ("README.txt", "Notes"),
    ]:
        pathlib.Path("data", name).write_text(text)
    names, x, carried = read(*inputs)
    assert (names, x.tolist()) == (["a", "b"], [[1, 2], [3, 4], [5, 6]])
    assert carried == {"id": ["x", "y", "z"]}


def test_files_whose_columns_differ_are_refused(read):
    files = write_parquet("1.parquet", a=[1], b=[2]), write_parquet("2.parquet", a=[1], c=[2])
    with pytest.raises(InputError, match=r"2\.parquet: .* 1\.parquet: it lacks 'b' and adds 'c'"):
        read(*files)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "absent.csv: no such file"),
        (["rows.xlsx"], "rows.xlsx: the name does not tell the format"),
        (["rows.parquet", "--columns", "a,typo"], r"no column 'typo' \(--columns\); it has 'a'"),
        (["rows.parquet", "--exclude", "typo"], "no column 'typo'"),
        (["rows.parquet", "--columns", "text"], "row 1, column 'text': 'x' is not a number"),
        (["rows.parquet", "--weights", "w"], "row 2, column 'w': the weight -1 is negative"),
    ],
)
def test_a_wrong_path_or_column_is_refused(read, words, message):
    write_parquet(a=[1, 2], w=[1, -1], text=["x", "y"])
    pathlib.Path("rows.xlsx").write_text("PK")
    with pytest.raises(InputError, match=message):
        read(*words)


def test_a_covariance_must_fit_its_mean(read):
    with pytest.raises(InputError, match="column 'covariance': holds 3 values"):
        read(write_parquet(mean=[[0, 0]], covariance=[[1, 0, 1]]), subcommand="reduce")


@pytest.mark.parametrize(
    ("bad", "cause"), [([1, 2, 2, 1], "negative eigenvalue"), ([1, 0.5, 0, 1], "symmetric")]
)
def test_what_is_no_covariance_is_named_by_its_row(read, bad, cause):
    covariances = [bad, [0, 0, 0, 0], [1, 1, 1, 1], bad, [1, 0, 0, 1]]
    write_parquet(mean=[[0, 0]] * 5, covariance=covariances, weight=[0, 1, 1, 1, 1])
    with pytest.raises(InputError, match=f"row 4, column 'covariance': .*{cause}"):
        read("rows.parquet", subcommand="reduce")
