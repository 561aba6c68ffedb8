"""Finds each row's key among a per-key result's, with stock ops and no table to initialize."""

import numpy as np
import tensorflow as tf

from tft_ext.core import keys as keys_lib


def constant(keys: np.ndarray) -> np.ndarray:
    """A NumPy result's keys as TensorFlow takes them."""
    return np.array(list(map(keys_lib.to_bytes, keys)), object) if keys.dtype == object else keys


def index_of(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Sorted codes, the key of each code, and its position, each with one more for no match."""
    codes = _codes(keys)
    order = tf.argsort(codes) if keys.dtype == tf.string else tf.range(tf.size(keys))
    return (
        tf.concat([tf.gather(codes, order), [np.iinfo(np.int64).max]], 0),
        tf.concat([tf.gather(keys, order), tf.zeros([1], keys.dtype)], 0),
        tf.concat([order, [tf.size(keys)]], 0),
    )


def positions(index: tuple[tf.Tensor, tf.Tensor, tf.Tensor], keys: tf.Tensor) -> tf.Tensor:
    """Each key's position among the known ones, or their number if it is not there."""
    codes, known, order = index
    if known.shape[0] == 1:
        return tf.zeros_like(keys, tf.int32)
    keys_lib.check_kind(known.dtype == tf.string, keys.dtype == tf.string)
    at = _search(codes, _codes(keys))
    return tf.where(tf.equal(tf.gather(known, at), keys), tf.gather(order, at), order[-1])


def _search(ordered: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """As tf.searchsorted, which LiteRT lacks: five levels, whatever the size, of up to 16 ways."""
    at, last = tf.zeros_like(wanted, tf.int32), tf.size(ordered) - 1
    # Not 2: with one probe a row, LiteRT 2.4 ends up with wrong positions in large batches.
    ways = next(n for n in range(3, 17) if n**5 >= (ordered.shape[0] or 16**5))
    for stride in (ways**level for level in reversed(range(5))):
        probes = tf.minimum(
            tf.expand_dims(at, 1) + np.arange(1, ways, dtype=np.int32) * stride - 1, last
        )
        below = tf.gather(ordered, probes) < tf.expand_dims(wanted, 1)
        at += stride * tf.reduce_sum(tf.cast(below, tf.int32), 1)
    return at


def _codes(keys: tf.Tensor) -> tf.Tensor:
    # Two of a million known strings share a 63-bit fingerprint with a chance of 5e-8.
    return tf.strings.to_hash_bucket_fast(keys, 2**63 - 1) if keys.dtype == tf.string else keys
