"""`tracer.load`: an ONNX file as a function, which can also be called inside a trace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.compiler.export import admitted_whole
from tracer.compiler.options import Providers
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.trace import may_be_differentiated
from tracer.frontend.core.values import Tensor, new_array
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of, without_gradient
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.functions import SelfTracing
from tracer.frontend.recording.recording import recording
from tracer.ir.dims import Dim
from tracer.ir.graph import DTYPES, INT64, TensorType, Value


def load(path: str | os.PathLike[str], providers: Providers = None) -> LoadedModel:
    """Loads an ONNX file as a function of arrays.

    The model can be called inside a decorated function too, even a strict one, where onnxruntime runs it as one node.
    An export of that function holds the model's nodes and weights, converted to the file's opset, which by default is
    the later of the model's and 21. Such an export raises `ModelError` if the model's external weights have been
    replaced since it was loaded. See docs/optimize.md.

    Gradients pass through the model to its inputs, and each shape of the inputs then has a trace of its own. That
    covers the operators of common dense, convolutional and transformer networks. For any other, such as `Loop`, `LSTM`
    or `Resize`, a `TraceError` names the operator.

    External weights are sought beside `path`, and then beside the file that it links to. Their `location` may not lead
    out of the model's folder. But links are followed wherever they lead, as Hugging Face's cache needs, so look for
    links in an archive that you do not trust.

    Args:
        path: The file. It cannot be a native file, which needs its library.
        providers: Where the model runs, as for `tracer.function`. On a GPU, some of its operators stay on the CPU. See
            docs/providers.md.

    Returns:
        A `LoadedModel`, which is called like a function.

    Raises:
        OSError: The file cannot be read.
        ModelError: The file is not a whole model, or onnxruntime refuses it.
        ProviderError: A provider that was asked for is not available.

    Example:
        >>> tracer.function(lambda x: x * 2).export("double.onnx", np.ones(3))
        >>> tracer.load("double.onnx")(np.arange(3.0))
        array([0., 2., 4.])
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"tracer.load takes the path of an ONNX file, not {type(path).__name__}")
    return LoadedModel(path, providers)


class LoadedModel(SelfTracing):
    """An ONNX model that is called like a function, as `tracer.load` returns it.

    It takes its inputs by position or by name. An input that has a default, such as the state of an exported function,
    is optional and goes by name only. Arrays must have the declared dtype, while Python's numbers and lists are
    converted. The result is an array, or a tuple if there are several outputs.

    The sizes that the file declares for its outputs are not believed. A declared rank is used where none follows from
    the inputs, and is checked on each run. A model cannot be pickled, so each process loads its own.

    Attributes:
        input_names: The names of the inputs that have no default, in order.
        output_names: The names of the outputs, in the order of the results.

    Example:
        >>> tracer.function(lambda x, y: {"total": x + y}).export("add.onnx", np.ones(2), np.ones(2))
        >>> model = tracer.load("add.onnx")
        >>> model.input_names, model.output_names
        (('x', 'y'), ('total',))
        >>> model(np.ones(2), y=[1, 2])
        array([2., 3.])
    """

    def __init__(self, path: str | os.PathLike[str], providers: Providers) -> None:
        from tracer.backends.models.running import ModelFile

        self._file = file = ModelFile(path, providers)
        self.input_names, self.output_names = tuple(file.required), tuple(file.output_names)
        self._specs = {
            name: Spec([size if isinstance(size, int) else None for size in shape or ()], dtype.numpy())
            for name, (dtype, shape, _) in file.inputs.items()
            if dtype is not None and dtype.numpy() in DTYPES.values()
        }

    def __repr__(self) -> str:
        return f"<tracer.load {self._file.name}({', '.join(self.input_names)}) -> {', '.join(self.output_names)}>"

    def __copy__(self) -> LoadedModel:
        return self

    def __deepcopy__(self, memo: object) -> LoadedModel:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the loaded model {self._file.name} cannot be pickled: call tracer.load in each process")

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        takes = f"{self._file.name} takes ({', '.join(self.input_names)})"
        if len(args) > len(self.input_names):
            raise TypeError(f"{takes}, but {len(args)} inputs were given")
        given = dict(zip(self.input_names, args))
        for name in kwargs:
            if name in given or name not in self._file.inputs:
                raise TypeError(f"{takes}, but " + (f"{name!r} was given twice" if name in given else f"not {name!r}"))
        given |= kwargs
        if missing := [name for name in self.input_names if name not in given]:
            raise TypeError(f"{takes}, but {', '.join(missing)} was not given")
        return given

    def _spec(self, name: str, rank: int) -> Spec:
        spec = self._specs[name]
        return Spec([None] * rank, spec.dtype) if self._file.inputs[name].shape is None else spec

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        feeds = self._bind(args, kwargs)
        for name, value in feeds.items():
            if isinstance(value, np.ma.MaskedArray):
                raise TypeError(f"the input {name} of {self._file.name} has a mask, which a model would ignore")
            if name in self._specs:
                array = self._spec(name, np.ndim(value)).conformed(value, f"the input {name} of {self._file.name}", {})
                feeds[name] = np.require(array, requirements=["C", "A", "E"])
        results = self._file.run(feeds)
        return results[0] if len(results) == 1 else tuple(results)

    def _with_gradients(self, results: list[Any], given: dict[str, Value]) -> list[Any]:
        """onnxruntime still computes the results. The same model as NumPy code gives their derivatives."""
        from tracer.api.model_formulas import NoFormula, outputs_of

        try:
            if any(sizes.example(size) is None for x in given.values() for size in x.shape):
                raise NoFormula("an input whose size is known only at run time")
            self._file.require_same_weights()
            fixed = {name: sizes.conform(x, tuple(map(sizes.fixed, x.shape))) for name, x in given.items()}
            models = outputs_of(self._file.model, {name: new_array(x) for name, x in fixed.items()})
            for y, model in zip(results, models):
                if y.ndim != model.ndim or any(a != b for a, b in zip(y.dims, model.shape) if isinstance(a, int)):
                    raise NoFormula("an operator whose shape is not the expected one")
        except NoFormula as missing:
            reason = f"no gradient passes through {self._file.name}, because of {missing}"
            return without_gradient(results, [*map(new_array, given.values())], reason)
        paired = zip(results, (tensor(model, y.dtype).value for y, model in zip(results, models)))
        return [
            with_gradient_of(new_array(sizes.conform(y.value, model.shape)), new_array(model))
            if y.dtype.kind == "f"
            else y
            for y, model in paired
        ]

    def _operand(self, name: str, item: Any) -> Value:
        """The graph value for the input `name`, checked against the type that the model declares."""
        if name not in self._specs:
            refuse(f"the input {name} of {self._file.name} is not an array of numbers")
        x, dtype = tensor(item := admitted_whole(item)), self._specs[name].dtype
        is_weak = not isinstance(item, Tensor | np.ndarray | np.generic)
        if is_weak and (np.can_cast(x.dtype, dtype, "same_kind") or x.dtype.kind + dtype.kind == "iu"):
            x = tensor(item, dtype)
        value, spec = x.value, self._spec(name, x.value.ndim)
        error = TypeError(f"the input {name} of {self._file.name} must match {spec}, but it is {value.type}")
        if value.dtype != dtype or value.ndim != len(spec.shape):
            raise error
        for size, wanted in zip(value.shape, spec.shape):
            if isinstance(wanted, int):
                sizes.require_equal(size, wanted, error)
        return value

    def _traced_call_(self, /, *args: object, **kwargs: object) -> Any:
        """Adds the call to the trace. Output sizes that cannot be inferred come from a first node, at run time."""
        from tracer.backends.models.running import ModelCall

        trace, file = recording(), self._file
        given = {name: self._operand(name, item) for name, item in self._bind(args, kwargs).items()}
        operands = list(given.values())
        dtypes = [fact.dtype.numpy() for fact in file.outputs if fact.dtype and fact.dtype.numpy() in DTYPES.values()]
        if len(dtypes) < len(file.outputs):
            refuse(f"{file.name} has an output that is not an array of numbers")
        known = file.output_sizes({name: value.shape for name, value in given.items()})
        if None in known:
            try:
                examples = [trace.sample(value) for value in operands]
            except KeyError:  # An export has no data.
                refuse(f"{file.name} has an output whose rank is neither declared nor inferable")
            samples = ModelCall(file, list(given), ()).results(*examples)
            known = [[None] * sample.ndim if shape is None else shape for shape, sample in zip(known, samples)]
        axes = [(n, axis) for n, shape in enumerate(known) for axis, size in enumerate(shape or ()) if size is None]
        call, found = ModelCall(file, list(given), axes), dict[tuple[int, int], Dim]()
        if axes:
            ticket, *counts = trace.effects.routine(
                call.sizes, operands, [TensorType(INT64)] * (1 + len(axes)), file.name
            )
            found = {place: sizes.bind(count, 0, None) for place, count in zip(axes, counts)}
            operands.append(ticket)
        types = [
            TensorType(dtype, tuple(found[n, axis] if size is None else size for axis, size in enumerate(shape or ())))
            for n, (dtype, shape) in enumerate(zip(dtypes, known))
        ]
        results = [new_array(value) for value in trace.effects.routine(call.results, operands, types, file.name)]
        if may_be_differentiated() and any(x.dtype.kind == "f" and not trace.is_constant(x) for x in given.values()):
            results = [new_array(y.value) for y in self._with_gradients(results, given)]
        return results[0] if len(results) == 1 else tuple(results)
