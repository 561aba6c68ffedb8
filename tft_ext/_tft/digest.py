"""A digest of how tensors are computed, for the part of a cache key that TFT leaves out.

TFT hashes the attributes of upstream ops, but not their types: `x + 2` and `x * 2` share a key.
This adds the types, the bodies of functions, and the values of captured tensors and variables.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

# Attributes that hold a counter or an address, and so differ between runs.
_UNSTABLE = ("shared_name", "container", "config_proto", "table_name")


def of(tensors: Sequence[tf.Tensor]) -> str:
    graph = tensors[0].graph
    captured = {inner.op: outer for outer, inner in getattr(graph, "captures", ())}
    digests: dict[tf.Operation, bytes] = {}
    # Iterative, as a graph can be deeper than Python's stack.
    stack = [tensor.op for tensor in tensors]
    while stack:
        op = stack[-1]
        waiting = [tensor.op for tensor in op.inputs if tensor.op not in digests]
        if waiting and op.type != "NextIteration":  # The back edge of a TF1 loop.
            stack += waiting
            continue
        stack.pop()
        if op not in digests:
            parts = [op.type.encode(), *(digests.get(t.op, b"") for t in op.inputs)]
            if op in captured:
                parts.append(_value(captured[op]))
            elif op.type != "Const":  # TFT hashes those, and their values are costly to copy.
                parts += _functions(op.node_def, graph)
            digests[op] = _hash(parts)
    return _hash(digests[tensor.op] for tensor in tensors).hex()


def _hash(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def _value(tensor: Any) -> bytes:
    if tf.is_symbolic_tensor(tensor):
        return b""
    with tf.init_scope():
        handle = getattr(tensor, "_handle_data", None)
        if tensor.dtype == tf.resource and handle is not None and handle.shape_and_type:
            dtype = tf.as_dtype(handle.shape_and_type[0].dtype)
            tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
        if tensor.dtype in (tf.resource, tf.variant):  # A table, whose contents TFT hashes.
            return b""
        return tf.io.serialize_tensor(tensor).numpy()


def _functions(node: Any, graph: tf.Graph) -> list[bytes]:
    """Digests of the functions that a node calls, by their bodies and not their names."""
    called = [f for _, a in sorted(node.attr.items()) for f in (a.func, *a.list.func) if f.name]
    return [_body(graph._get_function(f.name).cached_definition, graph) for f in called]


def _body(definition: Any, graph: tf.Graph) -> bytes:
    parts = [definition.ret[output.name].encode() for output in definition.signature.output_arg]
    for node in definition.node_def:
        parts += [node.op.encode(), " ".join(node.input).encode(), *_functions(node, graph)]
        for name, value in sorted(node.attr.items()):
            if not (name[0] == "_" or name in _UNSTABLE or value.func.name or value.list.func):
                parts.append(value.SerializeToString(deterministic=True))
    return _hash(parts)
