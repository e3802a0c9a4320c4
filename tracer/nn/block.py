"""Blocks and their containers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from tracer.api.explaining import Report
from tracer.autograd.following import followed
from tracer.autograd.parameters import with_values
from tracer.nn import describing, nd, running, saving, structure
from tracer.nn.devices import DeviceLike
from tracer.nn.files import FileName
from tracer.nn.hooks import firing, points
from tracer.nn.init import InitializerLike
from tracer.nn.parameter import Parameter, ParameterDict
from tracer.transforms.compiling import is_tracing

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


class Naming(TypedDict, total=False):
    """The keyword arguments that every layer passes on to `Block`."""

    prefix: str | None
    params: ParameterDict | None


class Block:
    """A layer or a network. A subclass defines `forward`. Blocks and parameters in its attributes belong to it.

    `params` are those of another block, to share.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._added: dict[str, Block] = {}
        # The parameters that `hybrid_forward` is given, by attribute.
        self._named: dict[str, Parameter] = {}
        self._hooks: dict[str, dict[int, Callable[..., Any]]] = {"before": {}, "after": {}, "backward": {}}
        self._compiled: running.CompiledBlock | None = None
        if params is not None and not isinstance(params, ParameterDict):
            raise TypeError(f"params is the .params or the collect_params() of another block, not {params!r}")
        self._prefix, inherited, shared = structure.new_names(self._alias(), prefix)
        self._params = ParameterDict(inherited, shared) if params is None else ParameterDict(params.prefix, params)

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, (Parameter, Block)) and not hasattr(self, "_named"):
            raise RuntimeError(f"{type(self).__name__}.__init__ has to call super().__init__() before it sets {name}")
        object.__setattr__(self, name, value)
        if hasattr(self, "_named") and name in self._named:
            self._release(name)
        if isinstance(value, Parameter):
            self._named[name] = value

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if name in self._named:
            self._release(name)

    def _release(self, name: str) -> None:
        """Forgets the parameter that the attribute `name` held. Unless another holds it, it is not trained or saved."""
        if (old := self._named.pop(name)) not in structure.held(self, Parameter).values():
            self._params._discard(old)

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without those of its children."""
        return self._params

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return run(self, args, kwargs) if is_tracing() else running.call(run, self, args, kwargs)

    def call_with(self, values: Mapping[str, Any], *args: object, **kwargs: object) -> Any:
        """Calls it with other arrays for some parameters, by their names in `collect_params()`: for `tracer.grad`."""
        own = self.collect_params()
        for name, value in values.items():
            if name not in own:
                raise KeyError(f"{self.name} has no parameter {name!r}")
            if np.shape(value) != own[name].shape:
                raise ValueError(f"{name} has shape {own[name].shape}, but its value has shape {np.shape(value)}")
        return with_values([own[name] for name in values], list(values.values()), lambda: self(*args, **kwargs))

    def name_scope(self) -> AbstractContextManager[None]:
        """The names of blocks that are made inside begin with this one's."""
        return structure.name_scope(self)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, Block):
            raise TypeError(f"a child is an instance of Block, not {block!r}")
        number = len(self._added)
        while str(number) in self._added:
            number += 1
        self._added[str(number) if name is None else name] = block

    def _child_blocks(self) -> dict[str, structure.Network]:
        return structure.children(self, Block)

    def named_blocks(self) -> Iterator[tuple[str, Block]]:
        """This block, named "", and each one under it, with a name such as "features.0"."""
        return structure.named_blocks(self)

    def apply(self, function: Callable[[Block], Any]) -> Block:
        for _, block in list(self.named_blocks()):
            function(block)
        return self

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its parameters and those of all blocks under it; with `select`, those whose names match that pattern."""
        return structure.collected(self, select)

    def initialize(
        self, init: InitializerLike = None, ctx: DeviceLike = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """`init` serves the parameters that have none of their own. Compiled code runs on `ctx`."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: DTypeLike) -> None:
        """Changes the dtype of all parameters that hold floats."""
        for parameter in self.collect_params().values():
            if parameter.dtype.kind == "f":
                parameter.cast(dtype)

    def hybridize(
        self, active: bool = True, static_alloc: bool = False, static_shape: bool = False, **settings: Any
    ) -> None:
        """Compiles each `HybridBlock` from here down. `settings` are those of `tracer.function`, such as `strict`."""
        for _, block in self.named_blocks():
            if isinstance(block, HybridBlock):
                block._compiled = running.CompiledBlock(block, settings) if active else None

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """`hook(block, inputs)` may return other inputs."""
        return firing.Handle(self._hooks["before"], hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """`hook(block, inputs, output)` may return another output."""
        return firing.Handle(self._hooks["after"], hook)

    def register_backward_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """`hook(block, grad_inputs, grad_outputs)` may return other `grad_inputs`."""
        return firing.Handle(self._hooks["backward"], hook)

    def save_parameters(self, filename: FileName) -> None:
        """Writes a safetensors file, whole or not at all."""
        saving.save_parameters(self, filename)

    def load_parameters(
        self,
        filename: FileName,
        ctx: DeviceLike = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
    ) -> None:
        """Reads what `save_parameters` wrote. If anything does not fit, nothing changes."""
        saving.load_parameters(self, filename, ctx, allow_missing, ignore_extra, cast_dtype)

    def export(self, path: FileName, *args: object, **settings: Any) -> None:
        """Writes it as ONNX in inference mode. The first axis of each example is the batch, whose size is free."""
        running.export(self, calling(self), _input_names(self), path, args, settings)

    def summary(self, *inputs: object) -> None:
        """Prints each block with the shape of its output for these inputs, and its number of parameters."""
        print(describing.summary(self, inputs))

    def _describe(self) -> str:
        return ""

    def __repr__(self) -> str:
        return describing.outline(self)


def run(block: Block, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a block's `forward` and its hooks."""
    inputs, mark = args, None
    if points.has_hooks(block):
        replaced, mark = points.before(block, args)
        inputs = tuple([replaced.get(n, x) for n, x in enumerate(args)])
    output = (block.forward if is_tracing() else followed(block.forward))(*inputs, **kwargs)
    if mark is not None or points.has_hooks(block):
        return points.after(block, inputs, output, mark)
    return output


def calling(self: Block) -> Callable[..., Any]:
    """A function that calls the block, for export. The block's arrays are named after `self` in the file."""
    return lambda *inputs: self(*inputs)


def _input_names(block: Block) -> list[str]:
    is_gluons = type(block).forward is HybridBlock.forward
    own = list(inspect.signature(getattr(block, "hybrid_forward" if is_gluons else "forward")).parameters.values())
    return [p.name for p in own[is_gluons:] if p.kind <= p.POSITIONAL_OR_KEYWORD]


class HybridBlock(Block):
    """A block that `hybridize()` compiles. A subclass defines `forward(x)` or `hybrid_forward(F, x, **params)`."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not all([parameter._is_ready for parameter in self._named.values()]):
            self.infer_shape(*args)
        # One whose shape is still open is passed as it is, for an operator of `F` to infer it.
        arrays = {name: p.data() if p._is_ready else p for name, p in self._named.items()}
        method = self.hybrid_forward if is_tracing() else followed(self.hybrid_forward)
        return method(nd, *args, **kwargs, **arrays)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines neither forward nor hybrid_forward")

    def infer_shape(self, *args: Any) -> None:
        """Called before `hybrid_forward` while a shape is open. It may set `self.weight.shape`."""

    def explain(self) -> Report:
        """As `explain` of a decorated function, for the last compiled call."""
        if self._compiled is None:
            raise RuntimeError(f"{self.name} is not hybridized")
        return self._compiled.explain()


class Sequential(Block):
    """Calls its blocks one after another."""

    def __init__(self, *blocks: Block, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self.add(*blocks)

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any, *more: Any) -> Any:
        for block in self._added.values():
            x, more = block(x, *more), ()
        return x

    def __len__(self) -> int:
        return len(self._added)

    def __iter__(self) -> Iterator[Block]:
        return iter(list(self._added.values()))

    def __getitem__(self, key: int | slice) -> Any:
        found = list(self._added.values())[key]
        if isinstance(found, list):
            return (HybridSequential if isinstance(self, HybridBlock) else Sequential)(*found, prefix=self._prefix)
        return found


class HybridSequential(Sequential, HybridBlock):
    """A `Sequential` that `hybridize()` compiles as one graph."""
