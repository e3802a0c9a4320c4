"""Writes docs/functions.md from the tables of tracer.numpy_api. Run it after adding a function."""

import builtins
import math
import textwrap
from pathlib import Path

import numpy as np

from tracer.numpy_api.routines import WITH_ROUTINE
from tracer.tracing.dispatch import ATTRIBUTES, FUNCTIONS, METHODS

PAGE = Path(__file__).with_name("functions.md")
MARKER = "<!-- docs/generate_functions.py writes the rest of this page. -->"
MODULES = {
    "np.": np,
    "np.linalg.": np.linalg,
    "np.lib.stride_tricks.": np.lib.stride_tricks,
    "math.": math,
    "": builtins,
}
UFUNC_METHODS = ("reduce", "accumulate", "outer", "at")
HEADINGS = {
    "ufuncs": "Elementwise functions",
    "ufunc_methods": "Methods of ufuncs",
    "creation": "Creation and conversion",
    "grids": "Grids and coordinates",
    "matrices": "Diagonals and triangles",
    "shapes": "Reshaping and joining",
    "assembly": "Splitting, repeating and padding",
    "indexing": "Indexing",
    "picking": "Indexing",
    "reductions": "Reductions",
    "statistics": "Statistics",
    "sorting": "Sorting and searching",
    "numerics": "Differences, interpolation and tolerances",
    "products": "Products",
    "einsum": "Products",
    "linalg": "Linear algebra",
    "methods": "Types and sizes",
    "numbers": "Python's numbers",
}


def spellings():
    """The public names of each function in the tables."""
    names = {type(np.mgrid).__getitem__: ["np.mgrid", "np.ogrid"], type(np.r_).__getitem__: ["np.r_", "np.c_"]}
    for prefix, module in MODULES.items():
        for name, item in vars(module).items():
            if callable(item) and not name.startswith("_") and item in FUNCTIONS:
                names.setdefault(item, []).append(prefix + name)
    for ufunc in [item for item in names if isinstance(item, np.ufunc)]:
        methods = [method for method in UFUNC_METHODS if getattr(ufunc, method) in FUNCTIONS]
        names.update({getattr(ufunc, method): [f"np.{ufunc.__name__}.{method}"] for method in methods})
    # C's integer types are the sized ones under names that differ between platforms.
    aliases = {
        function: [name for name in found if not isinstance(function, type) or name.endswith(function.__name__)]
        for function, found in names.items()
    }
    return {function: found for function, found in aliases.items() if function not in (np.longlong, np.ulonglong)}


def members():
    """The methods and attributes of arrays."""
    return sorted(name for name in METHODS | ATTRIBUTES if hasattr(np.ndarray, name) and not name.startswith("_"))


def _listed(entries):
    return textwrap.fill(", ".join(f"`{name}`" + "†" * (key in WITH_ROUTINE) for name, key in sorted(entries)), 120)


def page():
    sections = {heading: [] for heading in HEADINGS.values()}
    for function, names in spellings().items():
        implementation = getattr(FUNCTIONS[function], "func", FUNCTIONS[function])
        sections[HEADINGS[implementation.__module__.rpartition(".")[2]]] += [(name, function) for name in names]
    sections["Methods and attributes of arrays"] = [(name, name) for name in members()]
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    lists = [f"## {heading}\n\n{_listed(entries)}" for heading, entries in sections.items()]
    return "\n\n".join([introduction + MARKER, *lists]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
