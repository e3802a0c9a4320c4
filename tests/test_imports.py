"""The shape of the source: imports go in one direction, and folders stay small and say what they are for.

Imports inside functions and under `TYPE_CHECKING` count like any others.
"""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MOST_FILES = 22
# A module belongs to the longest of these that its name begins with. Each may import only from those before it.
LAYERS = """
    ir ir.passes ir.transforms
    backends backends.kernels backends.kernels.rewrite backends.kernels.schedule
    backends.kernels.llvm.builder backends.systems backends.cache backends.kernels.llvm
    backends.kernels.cpu backends.kernels.cuda backends.dispatch backends.runtime backends.standard backends.native
    backends.gpu backends.models backends.executable
    errors frontend.core frontend.syntax
    frontend.numpy.basics frontend.numpy.elementwise frontend.numpy.arrays frontend.numpy.statistics
    frontend.numpy.linalg frontend.numpy.signals frontend.numpy
    frontend.control frontend.objects frontend.recording frontend.python
    frontend.dtypes frontend.scipy frontend.pandas frontend.libraries frontend
    compiler compiler.export breaks viewer api summary transforms autograd nn.hooks nn cli __main__
""".split()


def module_name(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removeprefix("tracer.").removesuffix(".__init__")


FILES = {module_name(file): file for top in ("tracer", "ir", "backends") for file in (ROOT / top).rglob("*.py")}
del FILES["__init__"]


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in (name.removeprefix("tracer.") for name in names if name.startswith("tracer.")):
            yield name if name in FILES else name.rpartition(".")[0]


@pytest.fixture(scope="module")
def imports():
    return {module: set(imported_by(file)) for module, file in FILES.items()}


def layer_of(module):
    return max((layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")), key=len)


def test_no_file_is_in_an_import_cycle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(FILES)


def test_each_layer_imports_only_from_earlier_ones(imports):
    place = {module: LAYERS.index(layer_of(module)) for module in FILES}
    assert not [
        (module, other) for module, others in imports.items() for other in others if place[other] > place[module]
    ]
    assert set(map(layer_of, FILES)) == set(LAYERS)


def test_no_folder_is_crowded():
    files = [*FILES.values(), *(ROOT / "tests").rglob("*.py")]
    counts = Counter(file.parent for file in files if file.stem != "__init__")
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES}


def test_each_folder_says_what_it_is_for():
    about = {
        file: ast.get_docstring(ast.parse(file.read_text("utf-8")))
        for file in FILES.values()
        if file.stem == "__init__"
    }
    assert not [file for file, text in about.items() if "import" not in (text or "")]


def test_each_folder_of_tests_has_the_name_of_one_in_the_source():
    folders = {
        file.parent for top in ("tracer", "ir", "backends") for file in (ROOT / "tests" / top).rglob("test_*.py")
    }
    assert not [folder for folder in folders if not (ROOT / folder.relative_to(ROOT / "tests")).is_dir()]
