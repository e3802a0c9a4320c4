"""What each command does."""

from __future__ import annotations

import importlib.metadata
import inspect
import os
import platform
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tracer.backends.errors import ModelError
from tracer.backends.onnx_pass import OnnxPass
from tracer.backends.providers import runtime
from tracer.backends.settings import thread_count
from tracer.cli import sources, targets
from tracer.compiler.options import get_options
from tracer.ir.passes import PassError, get_registered_passes
from tracer.ir.passes.custom import NamedPass
from tracer.ir.passes.registry import options_of, resolve

if TYPE_CHECKING:
    import onnx_ir


def _table(rows: Sequence[Sequence[object]], align: str) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        print("  ".join(f"{cell!s:{side}{width}}" for cell, side, width in zip(row, align, widths)).rstrip())


def _size(files: Iterable[Path]) -> str:
    count = sum(file.stat().st_size for file in files)
    units = [(10**9, "GB"), (10**6, "MB"), (10**3, "kB")]
    return next((f"{count / unit:.1f} {name}" for unit, name in units if count >= unit), f"{count} bytes")


def _operators(model: onnx_ir.Model) -> Counter[str]:
    from tracer.backends.models.protos import DISGUISED, every_node

    return Counter(f"{n.domain}.{n.op_type}".lstrip(".") for n in every_node(model) if n.domain != DISGUISED)


def _users_passes(given: Namespace) -> list[NamedPass]:
    from tracer.backends.models.pipeline import OPTIONS

    for file in sources.items(given.custom_pass_config):
        sources.import_file(file)
    lists = getattr(given, "passes", ())
    for name in sources.items(lists):
        if name in OPTIONS and name not in get_registered_passes():
            raise ValueError(
                f"{name} is built in, and is switched with --options {name}=true or --options {name}=false"
            )
    try:
        return resolve(lists)
    except PassError as error:
        if get_registered_passes():
            raise
        raise PassError(f"{error}; name the file that registers it with --custom-pass-config") from None


def _writable(name: str) -> Path:
    """The path of an output. Raises `ValueError` now, rather than after all the work, if no file can go there."""
    path = Path(name).expanduser()
    if path.is_dir() or name.endswith(("/", os.sep)):
        raise ValueError(f"{name} is a folder: name the file to write")
    if not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written, since there is no folder {path.parent}")
    if path.suffix == ".py":
        raise ValueError(f"{path} is Python source, which the output would replace")
    return path


def optimize(given: Namespace) -> None:
    from tracer.backends import models
    from tracer.backends.models.checking import Outcome, check
    from tracer.backends.models.files import data_files

    source = Path(given.model or given.input_model).expanduser()
    extra = _users_passes(given)
    options = get_options() | sources.options(given.options)
    model = models.read_model(source)
    name = given.output or f"{source}.optimized.onnx"
    if given.output_dir:
        (folder := Path(given.output_dir).expanduser()).mkdir(parents=True, exist_ok=True)
        name = os.path.join(folder, given.output or Path(name).name)
    target = _writable(name)
    data = data_files(model)
    if target.resolve() in data:
        raise ValueError(f"{target} holds the weights of {source}: name another output")
    size = _size([source, *data])
    result = models.optimize_model(model, options, extra, defaults=not given.no_default_passes).model

    is_loose = options["fast_math"] or options["auto_mixed_precision"]
    outcome, detail = (Outcome.UNCHECKED, "--no-check") if given.no_check else check(source, model, result, is_loose)
    causes = [item.name for item in extra] + [key for key in ("fast_math", "auto_mixed_precision") if options[key]]
    if outcome is Outcome.DIFFERENT and not causes:
        raise ModelError(f"nothing was written, since on sample inputs {detail} (--no-check writes it all the same)")
    # An output that is a link to the model is replaced, so the model stays and needs its weights.
    is_in_place = target.parent.resolve() / target.name in (source.parent.resolve() / source.name, source.resolve())
    spared = () if is_in_place else {source.resolve(), *data}
    written = models.write_model(result, target, bool(data), spared)

    before, after = _operators(model), _operators(result)
    rows = [(op, before[op], after[op]) for op in sorted(before | after)]
    totals = [("nodes", before.total(), after.total()), ("size", size, _size(written))]
    _table([("operator", "before", "after"), *rows, *totals], "<>>")
    print(
        {
            Outcome.SAME: f"Checked on sample inputs: the outputs match the original's ({detail}).",
            Outcome.UNCHECKED: f"Not checked against the original: {detail}.",
            Outcome.DIFFERENT: f"The outputs changed, which {', '.join(causes)} may intend: on sample inputs {detail}.",
        }[outcome]
    )
    print("Wrote", " and ".join(map(str, written)))


def passes(given: Namespace) -> None:
    from tracer.backends.models.pipeline import OPTIONS

    _users_passes(given)
    print("Default passes for files, by the option that switches them (--options name=false):")
    current = get_options()
    _table([(f"  {key}", "on" if current[key] else "off", about) for key, about in OPTIONS.items()], "<<<")
    print("\nRegistered passes (--passes name:key=value):")
    rows = []
    for name, cls in sorted(get_registered_passes().items()):
        keys = [f":{key}={'...' if p.default is p.empty else p.default}" for key, p in options_of(cls).items()]
        about = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
        rows.append((f"  {name}{''.join(keys)}", "ONNX" if issubclass(cls, OnnxPass) else "IR", about))
    _table(rows or [("  none: name a file that registers some with --custom-pass-config",)], "<<<")


def compare(given: Namespace) -> None:
    from tracer.viewer import compare_files

    page = given.output and _writable(given.output)
    if page and page.resolve() in (Path(name).resolve() for name in (given.model, given.other) if name):
        raise ValueError(f"{page} is one of the models: name another file for the page")
    comparison = compare_files(given.model, given.other)
    print(comparison)
    if page:
        comparison.save(page)
        print("Wrote", page)


def export(given: Namespace) -> None:
    inputs, options = sources.inputs(given.input), sources.options(given.options)
    target, name = sources.function(given.function), given.function.rpartition(":")[2]
    _users_passes(given)
    path = _writable(given.output or f"{name}.onnx")
    output_names = sources.items(given.output_names) or None
    more = {"output_names": output_names, "opset": given.opset, "check": not given.no_check, "native": given.native}
    try:
        targets.export(target, path, inputs, options, given.passes, more)
    except TypeError as error:
        raise ValueError(f"{name} cannot be exported with these inputs: {error}") from error
    print("Wrote", path)


def info(given: Namespace) -> None:
    from tracer.backends.runtime.session import obstacle

    onnxruntime = runtime()

    def version(name: str) -> str:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return "not installed"

    rows = [
        ("tracer", version("numpy-tracer")),
        ("python", f"{platform.python_version()} ({sys.platform}, {platform.machine()})"),
        *((name, version(name)) for name in ("numpy", "onnx", "onnx-ir", "llvmlite")),
        ("onnxruntime", onnxruntime.__version__),
        ("providers", ", ".join(onnxruntime.get_available_providers())),
        ("kernels", f"not available: {why}" if (why := obstacle()) else "available"),
        ("threads", str(thread_count())),
    ]
    rows += [(key, value) for key, value in sorted(os.environ.items()) if key.startswith("TRACER_")]
    _table(rows, "<<")
