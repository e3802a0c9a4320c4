"""How `tracer.function` fares on functions of real libraries, called as their own tests and docs call them.

    census.py requirements | record LIB... | replay LIB... | report LIB...    (no LIB: all of them)

$CENSUS_DIR holds the calls (pickles: load only your own) and the results. Record without a network: `unshare -n`.
$CENSUS_MOST is how many functions of each library to replay. Calls that do not repeat themselves are left out.
A call is "slower" if it takes over 1.25 times the undecorated time plus 5 us. Use a virtual environment of its own.
"""

import collections
import contextlib
import doctest
import functools
import importlib
import inspect
import json
import os
import pickle
import pkgutil
import re
import resource
import signal
import subprocess
import sys
import time
import types
import warnings
import zlib
from pathlib import Path

import numpy as np

import tracer

# Name: its pin, the packages to record from, and the tests to run there after the examples in their docstrings.
LIBRARIES = {
    "colour": ("colour-science==0.4.7", "colour", ""),
    "pvlib": ("pvlib==0.11.2", "pvlib", "tests"),
    "skimage": ("scikit-image==0.25.2", "skimage", "color exposure filters metrics transform util restoration"),
    "sklearn": (
        "scikit-learn==1.9.1",
        "sklearn.metrics sklearn.preprocessing sklearn.utils",
        "utils/tests/test_extmath.py",
    ),
    "scipy": ("scipy==1.17.1", "scipy.stats scipy.signal scipy.spatial.distance scipy.optimize", ""),
}
ALSO = "numpy==2.4.6 pandas==3.1.2 matplotlib==3.11.2 pytest==9.2.0"
SKIPPED = r"test|example|plot|visuali|editor|iotools|\.io\b|dataset|\.data\b|_vendor|__main__|setup|estimator_checks"
FOLDER = Path(os.environ.get("CENSUS_DIR", "census"))
SECONDS = float(os.environ.get("CENSUS_SECONDS", 30))  # Of CPU, for recording one library.
MOST_FUNCTIONS, MOST_METHODS, MOST_BYTES, TIMEOUT = int(os.environ.get("CENSUS_MOST", 100)), 10, 4 << 20, 30
VERDICTS = "whole", "partial", "opaque", "fell back", "WRONG", "ERROR", "CRASH"  # opaque: one call into Python


@contextlib.contextmanager
def cpu_limit(seconds):
    """Also ends a wait, which takes no CPU."""
    for number in signal.SIGPROF, signal.SIGALRM:
        signal.signal(number, lambda *_: sys.exit("out of time"))
    signal.setitimer(signal.ITIMER_PROF, seconds), signal.setitimer(signal.ITIMER_REAL, 5, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0), signal.setitimer(signal.ITIMER_REAL, 0)


def arrays_in(item, depth=3):
    if hasattr(item, "__array__") and hasattr(item, "shape") and not isinstance(item, type | np.generic):
        return [item]
    inner = item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()
    return [x for part in list(inner)[:16] for x in arrays_in(part, depth - 1)] if depth else []


def modules_of(packages):
    for name in packages:
        module = importlib.import_module(name)
        yield module
        for child in pkgutil.iter_modules(getattr(module, "__path__", ()), name + "."):
            with contextlib.suppress(Exception):
                yield from () if re.search(SKIPPED, child.name) else list(modules_of([child.name]))


def recorder(function, name, calls):
    @functools.wraps(function)
    def recording(*args, **kwargs):
        blob, kept = None, calls.get(name, [])
        with contextlib.suppress(Exception):
            size = sum(np.asarray(x).nbytes for x in arrays_in([args, kwargs]))
            if 0 < size <= MOST_BYTES and not (kept and kept[0][0] <= size <= kept[-1][0]):
                blob = pickle.dumps((args, kwargs))
        result = function(*args, **kwargs)
        if blob and len(blob) < 2 * MOST_BYTES:
            first, *rest = sorted([*calls.get(name, []), (size, blob)])
            calls[name] = [first, *rest[-1:]]
        return result

    return recording


class Sampler:
    """A pytest plugin: two cases of each test, in a fixed shuffled order, until the time is up."""

    def pytest_collection_modifyitems(self, items):
        seen = collections.defaultdict(list)
        for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
            seen[item.path, getattr(item, "originalname", item.name)].append(item)
        items[:] = [cases[n] for n in range(2) for cases in seen.values() if n < len(cases)]

    def pytest_runtestloop(self, session):
        for item in session.items:
            with contextlib.suppress(SystemExit), cpu_limit(0.7):
                if time.process_time() < SECONDS:
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return True


def record(library):
    import pytest

    _, packages, tests = LIBRARIES[library]
    calls, wrappers, documented = {}, {}, []
    for module in modules_of(packages.split()):
        for name, item in list(vars(module).items()):
            if name[0] != "_" and isinstance(item, type | types.FunctionType) and item.__module__ == module.__name__:
                for key, member in list(vars(item).items()) if isinstance(item, type) else [("", item)]:
                    if isinstance(member, types.FunctionType) and key[:1] != "_" and id(member) not in wrappers:
                        wrappers[id(member)] = recorder(member, f"{module.__name__}:{name}.{key}".rstrip("."), calls)
                        documented.append((member, module))
                        if key:
                            setattr(item, key, wrappers[id(member)])
    for module in [m for name, m in list(sys.modules.items()) if name.split(".")[0] == library]:
        vars(module).update({name: wrappers[id(x)] for name, x in vars(module).items() if id(x) in wrappers})
    root, target = Path(sys.modules[library].__file__).parent, (FOLDER / f"{library}.pickle").resolve()
    with contextlib.chdir(FOLDER / "scratch"), open(f"{library}.log", "w") as log, contextlib.redirect_stdout(log):
        for function, module in sorted(documented, key=lambda pair: zlib.crc32(pair[0].__qualname__.encode())):
            scope = {**vars(module), "np": np, library: sys.modules[library]}
            with contextlib.suppress(Exception, SystemExit, pytest.skip.Exception), cpu_limit(0.7):
                has_time = time.process_time() < SECONDS * (0.5 if tests else 1)
                for example in doctest.DocTestParser().get_examples(function.__doc__ or "") if has_time else ():
                    with contextlib.suppress(Exception):
                        if not re.search(r"\b(plt|ax\w*|fig)[.\[]|datasets", example.source):
                            exec(example.source, scope)
        flags = f"-q -c {os.devnull} --rootdir {root} --tb=no --assert=plain -p no:cacheprovider -k".split()
        if tests:
            pytest.main(
                [
                    *flags,
                    "not iotools and not plot",
                    "--continue-on-collection-errors",
                    *(str(root / path) for path in tests.split()),
                ],
                [Sampler()],
            )
    target.write_bytes(pickle.dumps({name: [blob for _, blob in kept] for name, kept in calls.items()}))
    print(f"{library}: calls of {len(calls)} of {len(wrappers)} functions, in {time.process_time():.0f} s")


def difference(a, b, where="result", depth=6):
    """How `b` differs from `a`, or None. Floats may differ by a share of the largest finite one."""
    if type(a) is not type(b):
        return f"{where}: type {type(a).__name__} became {type(b).__name__}"
    if type(a).__module__.startswith("pandas") and hasattr(a, "to_numpy"):
        a, b = ([x.to_numpy(), [np.asarray(axis) for axis in getattr(x, "axes", ())]] for x in (a, b))
    if isinstance(a, np.ndarray | np.generic | float | complex):
        a, b = (np.asarray(np.ma.filled(x, 0)) for x in (a, b))
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{where}: {a.dtype}{a.shape} became {b.dtype}{b.shape}"
        if a.dtype.kind == "O":
            return difference(a.tolist(), b.tolist(), where, depth - 1) if a.ndim and depth else None
        if a.dtype.kind not in "fc":
            return None if a.tobytes() == b.tobytes() else f"{where}: {np.sum(a != b)} of {a.size} {a.dtype} differ"
        share = float(np.finfo(a.dtype).eps) ** 0.5
        bad = ~np.isclose(b, a, share, share * np.abs(a[np.isfinite(a)]).max(initial=1e-4), equal_nan=True)
        return f"{where}: {bad.sum()} of {a.size} differ, {a[bad][0]} became {b[bad][0]}" if bad.any() else None
    if isinstance(a, list | tuple | dict):
        keys, others = (list(x) if isinstance(x, dict) else range(len(x)) for x in (a, b))
        found = (difference(a[key], b[key], f"{where}[{key!r}]", depth - 1) for key in (keys if depth else ()))
        return next(filter(None, found), None) if keys == others else f"{where}: other keys or length"
    if isinstance(a, str | bytes | int | set | frozenset | slice):
        return None if a == b else f"{where}: {a!r:.40} became {b!r:.40}"
    return difference(vars(a), vars(b), where, depth - 1) if depth and a is not b and hasattr(a, "__dict__") else None


def outcome(function, blob, change=None):
    """All that a call on fresh arguments does, then its seconds, then the messages of its `FallbackWarning`s."""
    args, kwargs = pickle.loads(blob)
    for x in arrays_in([args, kwargs]) if change else ():
        if type(x) is np.ndarray and x.dtype.kind == "f" and x.size and x.flags.writeable:
            change(x)
    with warnings.catch_warnings(record=True, action="always") as caught, contextlib.redirect_stdout(None):
        start = time.perf_counter()
        try:
            seen = {"raised": "", "result": function(*args, **kwargs)}
        except Exception as error:
            seen = {"raised": type(error).__name__, "result": str(error)[:200]}
        seconds = time.perf_counter() - start
    ours = [str(w.message) for w in caught if w.category.__name__ == "FallbackWarning"]
    theirs = {w.category.__name__ for w in caught} - {"FallbackWarning", "RuntimeWarning", "ComplexWarning"}
    return seen | {"arguments": (args, kwargs), "warnings": theirs}, seconds, ours


def judge(function, blob, tell):
    """Tells what it knows after each step, so that a crash leaves the step's name behind."""
    (expected, seconds, _), again = outcome(function, blob), outcome(function, blob)[0]
    if expected["raised"] or seconds > 1 or difference(expected, again) or inspect.isgenerator(again["result"]):
        return
    tell(verdict="CRASH", step="first call")
    jitted, cpu = tracer.function(function), time.process_time()
    first, _, causes = outcome(jitted, blob)
    tell(first=time.process_time() - cpu, causes=causes, step="later calls")
    # A function that is compiled in pieces, or calls Python from its graph, is "partial".
    verdict = "fell back" if any("runs as plain NumPy" in x for x in causes) else "partial" if causes else "whole"
    if verdict == "partial" and re.search(rf"\b{function.__name__} has no compiled form", causes[0]):
        verdict = "opaque"
    if verdict == "whole" and outcome(tracer.function(function, strict=True), blob)[0]["raised"]:
        verdict = "partial"  # Whatever the warnings say, only a call that returns under strict is whole.
    tell(ran=verdict)
    for got in first, outcome(jitted, blob)[0]:
        if problem := difference(expected, got, "call"):
            return tell(verdict="ERROR" if got["raised"] else "WRONG", problem=problem)
    times = [[outcome(f, blob)[1] for f in (function, jitted)] for _ in range(3 if seconds > 0.1 else 7)]
    tell(plain=min(t[0] for t in times), steady=min(t[1] for t in times))
    changes = {"other values": lambda x: np.copyto(x, np.flip(x) * 0.83), "a NaN": lambda x: x.put(x.size // 2, np.nan)}
    for step, change in changes.items() if verdict in ("whole", "partial") else ():
        tell(verdict=verdict)  # If the undecorated function hangs on these, that is not the decorator's doing.
        expected = outcome(function, blob, change)[0]
        tell(verdict="CRASH", step=step)
        if problem := difference(expected, got := outcome(jitted, blob, change)[0], "call"):
            return tell(verdict="ERROR" if got["raised"] and not expected["raised"] else "WRONG", problem=problem)
    tell(verdict=verdict)


def in_child(work, *args):
    """The fields that `work` told of, and how its process ended."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.alarm(TIMEOUT)
        try:
            work(*args, lambda **fields: os.write(writer, json.dumps(fields).encode() + b"\n"))
        finally:
            os._exit(bool(sys.exception()))
    os.close(writer)
    with open(reader) as lines:
        told = {key: value for line in lines for key, value in json.loads(line).items()}
    return told | {"exit": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}


def replay(library):
    calls = pickle.loads((FOLDER / f"{library}.pickle").read_bytes())
    names = sorted(calls, key=lambda name: zlib.crc32(name.encode()))
    functions, methods = ([x for x in names if ("." in x.split(":")[1]) is wanted] for wanted in (False, True))
    tracer.function(lambda x: np.exp(x).sum())(np.ones(3))  # First calls below leave out loading LLVM and onnxruntime.
    with open(FOLDER / f"{library}.jsonl", "w") as results:
        for name in functions[:MOST_FUNCTIONS] + methods[:MOST_METHODS]:
            for number, blob in enumerate(calls[name]):
                row = {"name": name, "call": number, **in_child(judge, pkgutil.resolve_name(name), blob)}
                print(json.dumps(row), file=results, flush=True)
    report(library)


def cause(message):
    """A warning without its place and the names that are one library's own."""
    text = re.sub(r"^\S+ (\S+ runs as plain NumPy: )?", "", message.splitlines()[0])
    text = re.sub(r"^\S+(, (?:of )?an? [^,]+,| is an? [^,]+, which)", r"X\1", text)
    return re.sub(r"(use of|^sklearn)\S* ?\S+(?=,| may)", r"\1 X", text)[:120]


def report(*libraries):
    """A function counts once, by its worst call."""
    rows = [json.loads(line) for x in libraries for line in (FOLDER / f"{x}.jsonl").read_text("utf-8").splitlines()]
    rows = sorted((row for row in rows if "verdict" in row), key=lambda row: VERDICTS.index(row["verdict"]))
    worst = {row["name"]: row for row in rows}.values()
    stops = collections.Counter(cause(row["causes"][-1]) for row in worst if row["verdict"] == "fell back")
    print(*(f"{count:4} {text}" for text, count in stops.most_common(25)), sep="\n")
    for row in (row for row in worst if row["verdict"].isupper()):
        print(row["verdict"], row["name"], row["call"], f"({row['step']})", row.get("problem", f"exit {row['exit']}"))
    counts = collections.Counter(row["verdict"] for row in worst)
    shares = ", ".join(f"{x} {counts[x]} ({counts[x] / max(len(worst), 1):.0%})" for x in VERDICTS)
    timed = [row for row in rows if "steady" in row]
    slower = sum(row["steady"] > 1.25 * row["plain"] + 5e-6 for row in timed)
    print(f"{' '.join(libraries)}: {len(worst)} functions: {shares}; {slower} of {len(timed)} calls slower")
    return counts, slower / max(len(timed), 1)


def main(step, *chosen):
    if step == "requirements":
        print(ALSO, *(pin for pin, _, _ in LIBRARIES.values()))
    elif step == "report":
        report(*chosen or LIBRARIES)
    elif len(chosen) != 1:
        sys.exit(max(subprocess.call([sys.executable, sys.argv[0], step, x]) for x in chosen or LIBRARIES))
    else:
        os.environ["MPLBACKEND"] = "Agg"
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        warnings.simplefilter("ignore")
        (FOLDER / "scratch").mkdir(parents=True, exist_ok=True)
        {"record": record, "replay": replay}[step](*chosen)


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
