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
    """A layer or a network, whose subclass defines `forward` in plain NumPy.

    The blocks and parameters in its attributes belong to it, also inside lists, tuples and dicts. `forward` may branch
    on data. Any block can be called inside a decorated function and under a transform, and `print(block)` shows its
    tree. docs/networks.md is the introduction.

    To tie one parameter, write `b.weight = a.weight`, which drops the one that `b` had. To share them all, make `b`
    with `params=a.collect_params()`, which also reaches the children that `b` makes in its `name_scope()`.

    A block can be pickled, with its hooks if those can be, but only for the same release to read.

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> class Residual(nn.Block):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.dense = nn.Dense(3)
        ...     def forward(self, x):
        ...         return x + self.dense(x)
        >>> net = Residual()
        >>> net.initialize()
        >>> net(np.ones((2, 3))).shape
        (2, 3)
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
        """The start of its parameters' names, such as "dense0_"."""
        return self._prefix

    @property
    def name(self) -> str:
        """Its prefix without the last underscore, such as "dense0"."""
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without those of its children. `params.get` makes a new one."""
        return self._params

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Computes the output. A subclass defines this, and users call the block itself, so that hooks run.

        Args:
            *args: The inputs.
            **kwargs: Inputs by name.

        Returns:
            The output, which may be several arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return run(self, args, kwargs) if is_tracing() else running.call(run, self, args, kwargs)

    def call_with(self, values: Mapping[str, Any], *args: object, **kwargs: object) -> Any:
        """Calls the block with other arrays in place of some parameters, so that a transform can differentiate it.

        Running statistics that are among the `values` are updated there, and forward hooks see the `values`.

        Args:
            values: The arrays, under the names that `collect_params()` gives their parameters.
            *args: The inputs.
            **kwargs: Inputs by name.

        Returns:
            The block's output.

        Raises:
            KeyError: A name is not that of a parameter.
            ValueError: An array has another shape than its parameter.

        Example:
            >>> net = nn.Dense(1, in_units=2, prefix="dense_")
            >>> net.initialize()
            >>> x = np.float32([[3, 4]])
            >>> tracer.grad(lambda values: net.call_with(values, x).sum())({"dense_weight": net.weight.data()})
            {'dense_weight': array([[3., 4.]], dtype=float32)}
        """
        own = self.collect_params()
        for name, value in values.items():
            if name not in own:
                raise KeyError(f"{self.name} has no parameter {name!r}")
            if np.shape(value) != own[name].shape:
                raise ValueError(f"{name} has shape {own[name].shape}, but its value has shape {np.shape(value)}")
        return with_values([own[name] for name in values], list(values.values()), lambda: self(*args, **kwargs))

    def name_scope(self) -> AbstractContextManager[None]:
        """Makes the names of new blocks begin with this block's prefix.

        Returns:
            A context manager, inside which to make the children.
        """
        return structure.name_scope(self)

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Adds a child that no attribute holds.

        Args:
            block: The child.
            name: Its name in the tree and in files. By default it is the next free number.
        """
        if not isinstance(block, Block):
            raise TypeError(f"a child is an instance of Block, not {block!r}")
        number = len(self._added)
        while str(number) in self._added:
            number += 1
        self._added[str(number) if name is None else name] = block

    def _child_blocks(self) -> dict[str, structure.Network]:
        return structure.children(self, Block)

    def named_blocks(self) -> Iterator[tuple[str, Block]]:
        """Walks this block and all blocks under it.

        Returns:
            An iterator of pairs of a name and a block. This block is named "", and the others as in "features.0".
        """
        return structure.named_blocks(self)

    def apply(self, function: Callable[[Block], Any]) -> Block:
        """Calls a function on this block and on each block under it.

        Args:
            function: It takes one block.

        Returns:
            This block.
        """
        for _, block in list(self.named_blocks()):
            function(block)
        return self

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Gathers the parameters of this block and of all blocks under it.

        Args:
            select: A regular expression. Only parameters whose names match it from their start are gathered.

        Returns:
            A `ParameterDict`.

        Example:
            >>> list(nn.Dense(4, prefix="dense_").collect_params(".*weight"))
            ['dense_weight']
        """
        return structure.collected(self, select)

    def initialize(
        self, init: InitializerLike = None, ctx: DeviceLike = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Gives all parameters their first values, which `np.random.seed` makes repeatable.

        A parameter whose shape is still open gets its values at the first call.

        Args:
            init: An initializer from `nn.init`, or its name, for the parameters that have none of their own. The
                default is `Uniform()`. Whatever it is, names that end in "bias" or "beta" start at zero, and those in
                "gamma" at one.
            ctx: Where compiled code runs, which is `tracer.cpu()`, `tracer.gpu()` or the name of a provider.
            verbose: Ignored. It is accepted for the sake of code written for Gluon.
            force_reinit: Whether to draw new values for parameters that have some. Otherwise those stay, with a
                warning.

        Raises:
            ProviderError: The device is not available.
        """
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: DTypeLike) -> None:
        """Changes the dtype of all parameters that hold floats.

        Parameters are float32 by default, and a layer casts its input to their dtype.

        Args:
            dtype: The new dtype.
        """
        for parameter in self.collect_params().values():
            if parameter.dtype.kind == "f":
                parameter.cast(dtype)

    def hybridize(
        self, active: bool = True, static_alloc: bool = False, static_shape: bool = False, **settings: Any
    ) -> None:
        """Compiles each `HybridBlock` from this block down, at its next call.

        Args:
            active: False goes back to plain NumPy.
            static_alloc: Ignored. It is accepted for the sake of code written for Gluon.
            static_shape: Ignored too.
            **settings: Those of `tracer.function`, such as `strict=True`.
        """
        for _, block in self.named_blocks():
            if isinstance(block, HybridBlock):
                block._compiled = running.CompiledBlock(block, settings) if active else None

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """Adds a hook that runs before `forward`. The rules of `register_forward_hook` apply.

        Args:
            hook: It is called as `hook(block, inputs)`, and may return other inputs.

        Returns:
            A handle, whose `remove()` takes the hook away, as does the end of a `with`.
        """
        return firing.Handle(self._hooks["before"], hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """Adds a hook that runs after `forward`.

        Hooks are ordinary Python and get copies of the real arrays. They run in the same order whether or not the block
        is compiled, and with no hooks a graph holds no trace of them. They may be added or removed at any time, inside
        a hook too.

        What a hook keeps counts as a constant, so for a loss on a hidden layer, return that layer's output from
        `forward`. Read what was kept after the call. A compiled call that itself uses an object which its hooks may
        change runs uncompiled with a `FallbackWarning`, and under a transform raises `TraceError`.

        A hook replaces an array by returning another or by writing to it. The replacement must keep the shape, and is
        cast to the old dtype. For its gradient, the backward pass traces the hook without its effects. In these cases
        that raises `TraceError`, and the hook should be made a block:

        - The hook cannot be traced again, as when it draws random numbers.
        - The replacement is computed from a trained parameter, under `record()`, in a compiled step or in a gradient of
          `call_with`.
        - It is computed from an attribute that the function under a transform has set.

        Args:
            hook: It is called as `hook(block, inputs, output)`, and may return another output.

        Returns:
            A handle, whose `remove()` or `detach()` takes the hook away, as does the end of a `with`.

        Example:
            >>> net = nn.ReLU()
            >>> with net.register_forward_hook(lambda block, inputs, output: output * 10):
            ...     net(np.array([-1.0, 2.0]))
            array([ 0., 20.])
        """
        return firing.Handle(self._hooks["after"], hook)

    def register_backward_hook(self, hook: Callable[..., Any]) -> firing.Handle:
        """Adds a hook that runs once the gradients of the block's inputs are known.

        It has to be there already when the forward pass runs. Otherwise it is like the hooks of
        `register_forward_hook`.

        Args:
            hook: It is called as `hook(block, grad_inputs, grad_outputs)`, and may return other `grad_inputs`.

        Returns:
            A handle, whose `remove()` takes the hook away, as does the end of a `with`.

        Example:
            >>> net, x = nn.ReLU(), autograd.variable([-1.0, 2.0])
            >>> handle = net.register_backward_hook(lambda block, grad_inputs, grad_outputs: print(grad_inputs))
            >>> with autograd.record():
            ...     y = net(x)
            >>> y.backward()
            (array([0., 1.]),)
        """
        return firing.Handle(self._hooks["backward"], hook)

    def save_parameters(self, filename: FileName) -> None:
        """Writes the parameters as a safetensors file, whole or not at all.

        Each array is stored under its place in the network, such as "0.weight". The metadata has the version of the
        format, which is 1, and later releases will read it. Every dtype that safetensors has for NumPy can be stored,
        bfloat16 and 8-bit floats too.

        Args:
            filename: The path of the file.

        Raises:
            ValueError: A parameter has another dtype, such as complex128.

        Example:
            >>> net, other = nn.Dense(2, in_units=3), nn.Dense(2)
            >>> net.initialize()
            >>> net.save_parameters("net.safetensors")
            >>> other.load_parameters("net.safetensors")
            >>> other.weight.shape
            (2, 3)
        """
        saving.save_parameters(self, filename)

    def load_parameters(
        self,
        filename: FileName,
        ctx: DeviceLike = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
    ) -> None:
        """Reads what `save_parameters` wrote, or a safetensors file from another program.

        The block need not be initialized.

        Args:
            filename: The path of the file.
            ctx: Where compiled code is to run, as for `initialize`.
            allow_missing: Whether the file may lack some parameters.
            ignore_extra: Whether the file may hold arrays that the block lacks.
            cast_dtype: Whether to convert arrays to the dtypes of their parameters.

        Raises:
            ValueError: A name, a shape or a dtype does not fit, or the file has a later format. Nothing has changed
                then.
        """
        saving.load_parameters(self, filename, ctx, allow_missing, ignore_extra, cast_dtype)

    def export(self, path: FileName, *args: object, **settings: Any) -> None:
        """Writes the block as an ONNX file, in inference mode and without its hooks.

        The first axis of the inputs is taken for the batch, and may have any size in the file. What `forward` reads and
        changes becomes state, as docs/export.md explains.

        Args:
            path: The path of the file.
            *args: An example of each input. By default the shapes and dtypes of the last call are used.
            **settings: Those of a decorated function's `export`, such as `dynamic` and `opset`.

        Example:
            >>> net = nn.Dense(2, in_units=3)
            >>> net.initialize()
            >>> net.export("net.onnx", np.ones((1, 3), np.float32))
            >>> tracer.load("net.onnx")(np.ones((5, 3), np.float32)).shape
            (5, 2)
        """
        running.export(self, calling(self), _input_names(self), path, args, settings)

    def summary(self, *inputs: object) -> None:
        """Prints a table of the blocks, with the shapes of their outputs and their numbers of parameters.

        Args:
            *inputs: What to call the block with. Without inputs, the shapes are left out.
        """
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
    """A block that `hybridize()` compiles, together with all blocks under it.

    A subclass defines either `forward(x)` or `hybrid_forward(F, x, **params)`. Until it is hybridized, it runs in plain
    NumPy like any `Block`.

    Args:
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> class Gain(nn.HybridBlock):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.gain = self.params.get("gain", shape=2, init=nn.init.Constant(3))
        ...     def hybrid_forward(self, F, x, gain):
        ...         return F.relu(x) * gain
        >>> net = Gain()
        >>> net.initialize()
        >>> net.hybridize()
        >>> net(np.float32([-1, 2]))
        array([0., 6.], dtype=float32)
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not all([parameter._is_ready for parameter in self._named.values()]):
            self.infer_shape(*args)
        # One whose shape is still open is passed as it is, for an operator of `F` to infer it.
        arrays = {name: p.data() if p._is_ready else p for name, p in self._named.items()}
        method = self.hybrid_forward if is_tracing() else followed(self.hybrid_forward)
        return method(nd, *args, **kwargs, **arrays)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes the output in Gluon's style. A subclass may define this in place of `forward`.

        `F` has the operators of `nn.nd`, and any other name in it is NumPy's. It also has these names of Gluon's:

        - `broadcast_add`, `_plus`, `_sub`, `_minus`, `_mul`, `_div`, `_mod`, `_power`, `_maximum` and `_minimum`, and
          `elemwise_add`, `_sub`, `_mul` and `_div`, are NumPy's ufuncs.
        - `BlockGrad` and `stop_gradient` are `tracer.stop_gradient`.
        - `random.uniform` and `random.normal` are `random_uniform` and `random_normal`, unless they are given NumPy's
          `size=`. The rest of `random` is `np.random`.

        Args:
            F: The module `nn.nd`.
            *args: The inputs.
            **kwargs: Inputs by name, and the array of each parameter under the name of the attribute that holds it.

        Returns:
            The output, which may be several arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} defines neither forward nor hybrid_forward")

    def infer_shape(self, *args: Any) -> None:
        """Fills in open shapes. A subclass may define this to set, say, `self.weight.shape`.

        It is called before `hybrid_forward` for as long as a parameter has no values.

        Args:
            *args: The inputs of the call.
        """

    def explain(self) -> Report:
        """Says how the last compiled call ran, as `explain` of a decorated function does.

        Returns:
            A report to print.

        Raises:
            RuntimeError: The block is not hybridized.
        """
        if self._compiled is None:
            raise RuntimeError(f"{self.name} is not hybridized")
        return self._compiled.explain()


class Sequential(Block):
    """A block that calls its blocks one after another, each on the output of the last.

    It has a length, and can be iterated, indexed and sliced.

    Args:
        *blocks: The blocks, in the order in which they are called.
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> net = nn.Sequential(nn.Dense(8, activation="relu"))
        >>> net.add(nn.Dense(2))
        >>> net
        Sequential(
          (0): Dense(None -> 8, relu)
          (1): Dense(None -> 2, linear)
        )
    """

    def __init__(self, *blocks: Block, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self.add(*blocks)

    def add(self, *blocks: Block) -> None:
        """Appends blocks.

        Args:
            *blocks: The blocks, in the order in which they are called.
        """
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
    """A `Sequential` that `hybridize()` compiles as one graph.

    Args:
        *blocks: The blocks, in the order in which they are called.
        prefix: The start of its parameters' names. By default it is made from the class, as in "dense0_".
        params: The parameters of another block, to use in place of new ones.

    Example:
        >>> net = nn.HybridSequential(nn.Dense(8, activation="relu"), nn.Dense(2))
        >>> net.initialize()
        >>> net.hybridize()
        >>> net(np.ones((5, 3))).shape
        (5, 2)
    """
