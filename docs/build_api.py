"""Writes docs/api.md from the docstrings: `python -m docs.build_api`."""

import importlib
import inspect
import pathlib
import re

MODULES = ("tft_ext", "tft_ext.analyzers", "tft_ext.mappers", "tft_ext.local", "tft_ext.beam")
METHODS = {"Mixture": ("from_parameters", "active"), "ComputePCA": ("per_key",)}


def page():
    parts = ["# API reference", "Built from the docstrings by `python -m docs.build_api`."]
    for name in MODULES:
        module = importlib.import_module(name)
        parts += [f"## `{name}`", prose(module)]
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", None) == name]
        for member in getattr(module, "__all__", [n for n in own if not n.startswith("_")]):
            value = getattr(module, member)
            parts += entry(member, value)
            for method in METHODS.get(member, ()):
                parts += entry(f"{member}.{method}", getattr(value, method))
    return "\n\n".join(parts) + "\n"


def entry(name, value):
    if hasattr(value, "__dataclass_fields__"):
        shared = [
            prose(base).split("\n\n", 1)[1] for base in value.__mro__ if base.__name__ == "Model"
        ]
        return [
            f"### `{name}`",
            prose(value),
            *(text.removeprefix("Attributes:\n\n") for text in shared),
        ]
    signature = inspect.signature(value.__init__ if inspect.isclass(value) else value)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return [f"### `{name}`", f"`{name}{inspect.Signature(bare)}`", prose(value)]


def prose(value):
    """A docstring, with its Args, Attributes and Raises sections as lists."""
    text = re.sub(r"^  (\w+): ", r"- `\1`: ", inspect.getdoc(value), flags=re.MULTILINE)
    return re.sub(r"^(\w+:)\n", r"\1\n\n", text, flags=re.MULTILINE)


if __name__ == "__main__":
    pathlib.Path(__file__).with_name("api.md").write_text(page())
