import re
import runpy
from pathlib import Path

import numpy as np

from tracer.tracing.dispatch import FUNCTIONS

HERE = Path(__file__).parent
GENERATOR = runpy.run_path(str(HERE.parents[2] / "docs" / "generate_functions.py"))


def test_the_page_is_current():
    assert GENERATOR["PAGE"].read_text(encoding="utf-8") == GENERATOR["page"](), "run docs/generate_functions.py"


def test_the_page_has_every_function():
    unlisted = set(FUNCTIONS) - set(GENERATOR["spellings"]()) - {np.longlong, np.ulonglong}
    assert {function for function in unlisted if not function.__module__.startswith("tracer")} == set()


def test_every_entry_is_exercised():
    source = "".join(path.read_text(encoding="utf-8") for path in HERE.glob("test_*.py"))
    ufunc_tests = set(re.findall(r"\w+", (HERE / "test_ufuncs.py").read_text(encoding="utf-8")))

    def is_exercised(function, name):
        # Ufuncs and their methods are tested in loops over their bare names.
        in_loops = isinstance(getattr(function, "__self__", function), np.ufunc) and set(name.split(".")) <= ufunc_tests
        return in_loops or re.search(rf"(?<![\w.]){re.escape(name)}[(\[]", source)

    missing = [names for f, names in GENERATOR["spellings"]().items() if not any(is_exercised(f, n) for n in names)]
    missing += [name for name in GENERATOR["members"]() if not re.search(rf"(?<!np)\.{name}\b", source)]
    assert missing == []
