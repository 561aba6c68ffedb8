"""A result as bytes: the format of `tft_ext.save` and of the assets of a transform."""

from typing import Any

import numpy as np

from tft_ext.core import codec
from tft_ext.core.keys import as_keys
from tft_ext.core.results import Mixture, Model, PCAModel, PerKey

# Users keep these bytes: a new version must come with code that reads the old ones.
FORMAT = codec.Format(b"RSLT", 1, "saved result")

_MODELS: dict[str, type[Model]] = {"PCAModel": PCAModel, "Mixture": Mixture}


def dumps(result: Any) -> bytes:
    """Writes a NumPy model, per-key result or matrix."""
    if isinstance(result, np.ndarray) and result.dtype.kind in "fiu":
        return FORMAT.dumps({"kind": "array"}, [result])
    keyed = isinstance(result, PerKey)
    model = result.fallback if keyed else result
    if not isinstance(model, Model) or not isinstance(model.count, int | np.generic | np.ndarray):
        raise ValueError(
            "the result must be a PCAModel, Mixture, PerKey or array, in NumPy. To keep an "
            "analyzer's result, give the analyzer a name, and load it from the transform's folder."
        )
    if model.is_stack:
        raise ValueError("the model is a stack; pass the whole per-key result, or one model of it.")
    arrays = (result.stacked() if keyed else model).arrays()
    facts = {
        "kind": type(model).__name__,
        "fields": list(arrays),
        "settings": model.settings(),
        "keys": result.keys.tolist() if keyed else None,
    }
    return FORMAT.dumps(facts, [np.asarray(array) for array in arrays.values()])


def loads(data: bytes) -> Any:
    facts, arrays = FORMAT.loads(data)
    try:
        return _build(facts, arrays)
    except (ValueError, TypeError, LookupError) as error:
        raise FORMAT.damaged(f"its fields do not fit together ({error})") from None


def _build(facts: Any, arrays: list[np.ndarray]) -> Any:
    if facts["kind"] == "array":
        (array,) = arrays
        return array.copy()
    kind, keys, settings = _MODELS[facts["kind"]], facts["keys"], dict(facts["settings"])
    leading = () if keys is None else (len(keys) + 1,)
    fields: dict[str, Any] = {}
    sizes: dict[str, int] = {}
    for name, array in zip(facts["fields"], arrays, strict=True):
        axes = kind.AXES.get(name, "")
        for letter, size in zip(axes, array.shape[len(leading) :], strict=True):
            sizes.setdefault(letter.lower(), size - letter.isupper())
        if array.shape != (*leading, *(sizes[a.lower()] + a.isupper() for a in axes)):
            raise ValueError(f"{name} has shape {array.shape}")
        if name not in ("distance", "log_likelihood") and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        fields[name] = array.astype(kind.TYPES.get(name, np.float64))[()]
    if settings["feature_names"] is not None:
        settings["feature_names"] = tuple(map(str, settings["feature_names"]))
        if len(settings["feature_names"]) != sizes["d"]:
            raise ValueError("the names are not one for each column")
    model = kind(**fields, **settings)
    if keys is None:
        return model
    if keys != sorted(set(keys)):
        raise ValueError("the keys are not sorted")
    return PerKey(keys=as_keys(keys), models=model[:-1], fallback=model[-1])
