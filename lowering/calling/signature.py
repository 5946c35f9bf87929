"""How a model is called: from Python arguments to `main`'s tensors, and back."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from lowering.calling import argument_edits, frameworks, numpy_arrays, structure
from lowering.calling.frameworks import Device, DType, Tensor
from lowering.calling.input_layout import InputLayout
from lowering.calling.sharing import Sharing
from lowering.calling.structure import LEAF, Structure
from lowering.errors import ArgumentError, FormatError
from lowering.support import formula, local_paths

LARGEST_SIZE = 2**31 - 1  # StableHLO reads a size as an i32.
# For each kind of leaf, how the names of its results end.
_ENDINGS = {"tensor": [""], "number": [""], "ranked": ["", ".ndim"]}
_LAYOUTS = ("channels_last", "channels_last_outputs")
_AS_KEYWORDS = "; to pass the entries of a dict as keywords, put ** before it"


@dataclass(frozen=True)
class SymbolicSize:
    """A size known at run time. `linear` is (symbol, scale, offset) where it has that form."""

    expression: str
    linear: tuple[str, int, int] | None

    def __str__(self) -> str:
        return self.expression


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: DType
    shape: tuple[int | SymbolicSize, ...]

    def __str__(self) -> str:
        return f"{frameworks.dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"

    @property
    def real_shape(self) -> tuple[int | SymbolicSize, ...]:
        """The shape in StableHLO, where a complex number is a pair of reals."""
        return (*self.shape, 2) if self.dtype.is_complex else self.shape

    def to_json(self) -> dict[str, Any]:
        shape = [size if isinstance(size, int) else dataclasses.asdict(size) for size in self.shape]
        return {"name": self.name, "dtype": frameworks.dtype_name(self.dtype), "shape": shape}


@dataclass(frozen=True)
class Leaf:
    """A "tensor", a "number" that crosses as a 0-d tensor, a "constant" `value`, or the "written"
    input at position `value` of `Signature.written`. A "ranked" result is two: a tensor with as
    many leading axes of size 1 as make its rank the same for all calls, and its true rank."""

    kind: str
    value: Any = None


@dataclass(frozen=True)
class Signature:
    """`inputs` describes `main`'s arguments after the weights, and `results` what it returns."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    positional: tuple[str, ...]  # The parameters that may be passed by position.
    arguments: Mapping[str, Structure]  # Those given at export, in `main`'s order.
    defaults: Mapping[str, Any]
    input_leaves: tuple[Leaf, ...]
    output_structure: Structure
    output_leaves: tuple[Leaf, ...]
    ranges: Mapping[str, tuple[int, int | None]]  # Inclusive bounds of each symbol.
    guards: tuple[str, ...]  # Formulas over the symbols that must hold.
    written: tuple[int, ...] = ()  # The positions of the inputs that the model writes to.
    state: tuple[TensorSpec, ...] = ()  # The weights that it writes to, which are the last ones.
    sharing: Sharing | None = None
    # For each argument that is a cache which the model returns, its key for `structure.carry_over`.
    returned_caches: Mapping[str, int] = dataclasses.field(default_factory=dict)
    layouts: tuple[InputLayout, ...] = ()
    # Why a guard, a part of one, or the end of a range such as `s0 >= 1` must hold.
    reasons: Mapping[str, str] = dataclasses.field(default_factory=dict)
    edits: tuple[argument_edits.Edit, ...] = ()
    finite_weights: tuple[str, ...] = ()  # Those that must hold no infinity and no NaN.
    # The positions of the inputs that a library takes with dimension 1 last in memory.
    channels_last: tuple[int, ...] = ()
    channels_last_outputs: tuple[int, ...] = ()  # The same for the outputs that it gives so.
    framework: str = "torch"  # Whose tensors and dtypes these are. It is not saved.

    @classmethod
    def of_tensors(cls, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> "Signature":
        """That of a function which takes tensors, and returns one or a tuple. It names those."""
        return cls(
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            positional=tuple(spec.name for spec in inputs),
            arguments={spec.name: LEAF for spec in inputs},
            defaults={},
            input_leaves=(Leaf("tensor"),) * len(inputs),
            output_structure=LEAF if len(outputs) == 1 else structure.flat(len(outputs)),
            output_leaves=(Leaf("tensor"),) * len(outputs),
            ranges={},
            guards=(),
        ).with_named_outputs()

    def with_named_outputs(self) -> "Signature":
        """Each is called what the model calls it, with "_" added while another result is."""
        own, *assigned = self.output_structure.children if self.edits else [self.output_structure]
        leaves = structure.result_names(own)
        leaves += [name for part in assigned for name in structure.leaf_names(part, "assigned")]
        pairs = zip(leaves, self.output_leaves, strict=True)
        names = [name + end for name, leaf in pairs for end in _ENDINGS.get(leaf.kind, ())]
        taken = [spec.name for spec in self.results[len(self.outputs) :]]
        named = zip(self.outputs, structure.distinct(names, taken), strict=True)
        outputs = [dataclasses.replace(spec, name=name) for spec, name in named]
        return dataclasses.replace(self, outputs=tuple(outputs))

    def positions_of_outputs(self) -> list[int]:
        """For each of `output_leaves`, where in `outputs` it begins."""
        counts = (len(_ENDINGS.get(leaf.kind, ())) for leaf in self.output_leaves)
        return [*itertools.accumulate(counts, initial=0)][:-1]

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        """The outputs, then the new values of the written inputs and of the state."""
        return (*self.outputs, *(self.inputs[index] for index in self.written), *self.state)

    @property
    def stored_results(self) -> list[TensorSpec]:
        """`results`, with the sizes of each in the order of its memory."""
        specs = [*self.results]
        for position in self.channels_last_outputs:
            batch, channels, *pixels = specs[position].shape
            specs[position] = dataclasses.replace(specs[position], shape=(batch, *pixels, channels))
        return specs

    @property
    def updates(self) -> dict[int, int]:
        """For each result that is a new value, the position of the old one, whose memory it may
        reuse. Positions count the state and then the inputs."""
        old = [*(len(self.state) + index for index in self.written), *range(len(self.state))]
        return dict(enumerate(old, len(self.outputs)))

    def flatten(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        device: Device | None = None,
    ) -> list[Tensor]:
        """The tensors that `main` takes for this call. Raises ArgumentError if it does not fit."""
        framework = frameworks.named(self.framework)
        device = device or framework.CPU
        bound = self._bind(args, kwargs or {})
        given = [
            leaf
            for name, spec in self.arguments.items()
            for leaf in structure.leaves(bound[name], spec, name)
        ]
        tensors: list[Tensor] = []
        copied = {}
        for (name, value), leaf in zip(given, self.input_leaves, strict=True):
            if leaf.kind == "tensor":
                if self.sharing and numpy_arrays.needs_copy(value):
                    copied[len(tensors)] = value
                tensors.append(framework.as_tensor(value, name, len(tensors) in self.written))
            elif leaf.kind == "number":
                tensors.append(framework.from_number(_as_int(name, value), device=device))
            else:
                _check_constant(name, value, leaf.value)
        for spec, tensor in zip(self.inputs, tensors, strict=True):
            _check_tensor(spec, tensor, framework, device)
        if self.ranges:
            self._check_dynamic_sizes([tensor.shape for tensor in tensors])
        for layout in self.layouts:
            layout.check(tensors, [spec.name for spec in self.inputs])
            if layout.keyword_order is not None:
                self._check_key_order(bound, layout.keyword_order)
        for edit in self.edits:
            edit.check(bound, self.arguments)
        if self.sharing:
            self.sharing.check(tensors, [spec.name for spec in self.inputs], copied)
        return tensors

    def unflatten(self, tensors: Sequence[Tensor]) -> Any:
        """What the model returns, given `main`'s results."""
        results = iter(tensors)
        values = []
        for leaf in self.output_leaves:
            if leaf.kind == "written":
                value = tensors[len(self.outputs) + leaf.value]
            else:
                value = leaf.value if leaf.kind == "constant" else next(results)
            if leaf.kind == "ranked":
                value = value.reshape(value.shape[value.ndim - int(next(results)) :])
            values.append(value.item() if leaf.kind == "number" else value)
        return self.output_structure.build(iter(values))

    def finish_call(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Tensor],
        results: list[Tensor],
    ) -> Any:
        """Does to the caller's arguments what the model does, and gives what it returns."""
        for position, index in enumerate(self.written, len(self.outputs)):
            if results[position] is not inputs[index]:
                frameworks.named(self.framework).copy_into(inputs[index], results[position])
                results[position] = inputs[index]
        output = self.unflatten(results)
        if not (self.returned_caches or self.edits):
            return output
        bound = self._bind(args, kwargs)
        if caches := {index: bound[name] for name, index in self.returned_caches.items()}:
            output = structure.carry_over(output, self.output_structure, caches)
        return argument_edits.apply(self.edits, bound, output) if self.edits else output

    def resolve_shapes(self, given: Any) -> list[tuple[int, ...]]:
        """Each input's shape, from shapes or tensors in order or by name. Checked as a call is."""
        expected = ", ".join(f"{spec.name}: {spec}" for spec in self.inputs) or "no inputs"
        if isinstance(given, Mapping):
            static = {
                spec.name: spec.shape
                for spec in self.inputs
                if all(isinstance(size, int) for size in spec.shape)
            }
            by_name = static | dict(given)
            if by_name.keys() != {spec.name for spec in self.inputs}:
                raise ArgumentError(
                    f"argument 'shapes': got the names {list(given)}; expected the name of each "
                    f"dynamic input ({expected})"
                )
            given = [by_name[spec.name] for spec in self.inputs]
        if not isinstance(given, tuple | list) or len(given) != len(self.inputs):
            raise ArgumentError(
                f"argument 'shapes': expected a list or dict with a shape for each input "
                f"({expected}), got {given!r}"
            )
        shapes = [_read_shape(spec, one) for spec, one in zip(self.inputs, given, strict=True)]
        self._check_dynamic_sizes(shapes)
        return shapes

    def with_shapes(
        self, inputs: Sequence[tuple[int, ...]], outputs: Sequence[tuple[Any, ...]]
    ) -> "Signature":
        """A size that is None stays as it is."""

        def known(size: int | None, before: int | SymbolicSize) -> int | SymbolicSize:
            return before if size is None else size

        def fix(specs: Sequence[TensorSpec], shapes: Sequence[tuple[Any, ...]]) -> Any:
            pairs = zip(specs, shapes, strict=True)
            return tuple(
                dataclasses.replace(x, shape=tuple(map(known, shape, x.shape)))
                for x, shape in pairs
            )

        outputs = outputs[: len(self.outputs)]
        fixed = {"inputs": fix(self.inputs, inputs), "outputs": fix(self.outputs, outputs)}
        return dataclasses.replace(self, **fixed, ranges={}, guards=(), reasons={})

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self.positional):
            raise ArgumentError(
                f"got {len(args)} positional arguments; expected {self._describe_arguments()}"
            )
        bound = dict(zip(self.positional, args, strict=False))
        for name, value in kwargs.items():
            if name in bound:
                raise ArgumentError(f"argument '{name}' is given twice")
            bound[name] = value
        for name in bound:
            if name in self.arguments:
                continue
            if name not in self.defaults:
                raise ArgumentError(
                    f"unexpected argument '{name}'; expected {self._describe_arguments()}"
                )
            _check_constant(name, bound[name], self.defaults[name])
        for name in self.arguments:
            if name in bound:
                continue
            if name not in self.defaults:
                is_packed = any(isinstance(x, Mapping) and name in x for x in args)
                raise ArgumentError(
                    f"missing argument '{name}'; expected {self._describe_arguments()}"
                    + _AS_KEYWORDS * is_packed
                )
            bound[name] = self.defaults[name]
        return bound

    def _check_key_order(self, bound: Mapping[str, Any], keywords: list[str]) -> None:
        orders = [("the keywords", keywords, [name for name in bound if name in keywords])]
        for name, spec in self.arguments.items():
            orders += structure.key_orders(bound[name], spec, name)
        for what, expected, found in orders:
            if found != expected:
                raise ArgumentError(
                    f"expected {what} in the order {expected}, got {found}; the model goes through "
                    "a dict in its order, so keep that of the example"
                )

    def _describe_arguments(self) -> str:
        count = len(self.arguments)
        return f"{count} argument{'s' * (count != 1)} ({', '.join(self.arguments)})"

    def _check_dynamic_sizes(self, shapes: Sequence[Sequence[int]]) -> None:
        values: dict[str, int] = {}
        origins: dict[str, tuple[TensorSpec, int, int]] = {}
        dependent = []
        for spec, shape in zip(self.inputs, shapes, strict=True):
            for dim, (size, actual) in enumerate(zip(spec.shape, shape, strict=True)):
                if isinstance(size, int):
                    continue
                if size.linear is None or size.linear[0] in values:
                    dependent.append((spec, dim, actual))
                else:
                    values[size.linear[0]] = self._solve(spec, dim, size.linear, actual)
                    origins[size.linear[0]] = spec, dim, actual
        for spec, dim, actual in dependent:
            text = str(spec.shape[dim])
            if (expected := formula.evaluate(text, values)) != actual:
                others = _describe_origins(text, origins)
                raise _size_error(spec, dim, f"{expected} to agree with {others}", actual)
        for guard in self.guards:
            if not formula.evaluate(guard, values):
                names = {symbol: _in_terms_of_shape(*at[:2]) for symbol, at in origins.items()}
                broken = formula.first_broken(guard, values)
                raise ArgumentError(
                    f"expected sizes with {formula.brief(formula.rename(broken, names))}, got "
                    f"{_describe_origins(broken, origins)}; "
                    + self.reasons.get(broken, "the exported graph relies on it")
                )

    def _solve(self, spec: TensorSpec, dim: int, linear: tuple[str, int, int], actual: int) -> int:
        symbol, scale, offset = linear
        value, remainder = divmod(actual - offset, scale)
        if remainder:
            plus = f" plus {offset % scale}" if offset % scale else ""
            raise _size_error(spec, dim, f"a multiple of {scale}{plus}", actual)
        if actual > LARGEST_SIZE:
            raise _size_error(spec, dim, f"at most {LARGEST_SIZE}", actual)
        low, high = self.ranges[symbol]
        if value < low or (high is not None and value > high):
            first = low * scale + offset
            span = f"at least {first}" if high is None else f"{first} to {high * scale + offset}"
            end = f"{symbol} >= {low}" if value < low else f"{symbol} <= {high}"
            raise _size_error(spec, dim, span, actual, self.reasons.get(end))
        return value

    def to_json(self) -> dict[str, Any]:
        """Plain data, ready for `json.dump`."""
        return {
            "inputs": [spec.to_json() for spec in self.inputs],
            "outputs": [spec.to_json() for spec in self.outputs],
            "positional": list(self.positional),
            "arguments": [[name, structure.encode(spec)] for name, spec in self.arguments.items()],
            "defaults": dict(self.defaults),
            "input_leaves": [dataclasses.asdict(leaf) for leaf in self.input_leaves],
            "output_structure": structure.encode(self.output_structure),
            "output_leaves": [dataclasses.asdict(leaf) for leaf in self.output_leaves],
            "ranges": {symbol: list(bounds) for symbol, bounds in self.ranges.items()},
            "guards": list(self.guards),
            "written": list(self.written),
            "state": [spec.to_json() for spec in self.state],
            "sharing": self.sharing and self.sharing.to_json(),
            "returned_caches": dict(self.returned_caches),
            "layouts": [
                dataclasses.asdict(layout) | {"cause": local_paths.from_message(layout.cause)}
                for layout in self.layouts
            ],
            "reasons": dict(self.reasons),
            "edits": [dataclasses.asdict(edit) for edit in self.edits],
            "finite_weights": list(self.finite_weights),
            **{name: list(getattr(self, name)) for name in _LAYOUTS if getattr(self, name)},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], framework: str = "torch") -> "Signature":
        tensors = frameworks.named(framework)
        decode = functools.partial(structure.decode, find_container=tensors.find_container)
        try:
            signature = cls(
                inputs=tuple(_decode_spec(spec, tensors) for spec in data["inputs"]),
                outputs=tuple(_decode_spec(spec, tensors) for spec in data["outputs"]),
                positional=tuple(data["positional"]),
                arguments={name: decode(spec) for name, spec in data["arguments"]},
                defaults=dict(data["defaults"]),
                input_leaves=tuple(Leaf(**leaf) for leaf in data["input_leaves"]),
                output_structure=decode(data["output_structure"]),
                output_leaves=tuple(Leaf(**leaf) for leaf in data["output_leaves"]),
                ranges={symbol: (low, high) for symbol, (low, high) in data["ranges"].items()},
                guards=tuple(data["guards"]),
                written=tuple(data["written"]),
                state=tuple(_decode_spec(spec, tensors) for spec in data["state"]),
                sharing=data["sharing"] and Sharing.from_json(data["sharing"]),
                returned_caches=dict(data["returned_caches"]),
                layouts=tuple(InputLayout(**layout) for layout in data["layouts"]),
                reasons=dict(data.get("reasons", {})),
                edits=tuple(argument_edits.Edit(**edit) for edit in data.get("edits", ())),
                finite_weights=tuple(data.get("finite_weights", ())),
                channels_last=tuple(data.get("channels_last", ())),
                channels_last_outputs=tuple(data.get("channels_last_outputs", ())),
                framework=framework,
            )
            for name in signature.returned_caches:
                if not (cache := signature.arguments[name]).is_cache:
                    raise structure.no_stand_in(cache.stands_for["type"])
            sizes = [str(size) for spec in signature.inputs for size in spec.shape]
            for text in (*signature.guards, *sizes):
                if not signature.ranges.keys() >= set(formula.symbols(text)):
                    raise ValueError(f"{text!r} uses an unknown size")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"the saved signature is damaged: {error!r}") from error
        return signature


def _check_constant(name: str, value: Any, expected: Any) -> None:
    # Types count: 2 and 2.0 promote differently. NaN is the value that differs from itself.
    if type(value) is type(expected) and (
        value == expected or (value != value and expected != expected)
    ):
        return
    found = "a tensor" if hasattr(value, "__dlpack__") else repr(value)
    raise ArgumentError(
        f"argument '{name}': expected {expected!r}, the value fixed at export, got {found}"
    )


def _as_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentError(f"argument '{name}': expected an int, got {type(value).__name__}")
    if int(value).bit_length() > 63:
        raise ArgumentError(f"argument '{name}': expected an int that fits in 64 bits, got {value}")
    return int(value)


def _check_tensor(spec: TensorSpec, value: Any, framework: ModuleType, device: object) -> None:
    if not isinstance(value, framework.Tensor):
        problem = f"a tensor {spec}, got {type(value).__name__}"
        problem += _AS_KEYWORDS * isinstance(value, Mapping)
    elif value.dtype != spec.dtype:
        problem = f"dtype {spec.dtype}, got {value.dtype}"
    elif value.device != device:
        problem = f"a tensor on device {device}, got {value.device}; move it with .to('{device}')"
    elif not framework.is_strided(value):
        problem = "a dense tensor, got a sparse or nested one"
    else:
        return _check_static_sizes(spec, value.shape)
    raise ArgumentError(f"argument '{spec.name}': expected {problem}")


def _check_static_sizes(spec: TensorSpec, shape: Sequence[int]) -> None:
    if len(shape) != len(spec.shape):
        raise ArgumentError(
            f"argument '{spec.name}': expected rank {len(spec.shape)} ({spec}), "
            f"got shape {list(shape)}"
        )
    for dim, (size, actual) in enumerate(zip(spec.shape, shape, strict=True)):
        if size != actual and isinstance(size, int):
            raise ArgumentError(
                f"argument '{spec.name}': expected size {size} in dimension {dim} "
                f"({spec}), got shape {list(shape)}"
            )


def _read_shape(spec: TensorSpec, given: Any) -> tuple[int, ...]:
    shape = getattr(given, "shape", given)
    if not isinstance(shape, tuple | list) or not all(
        isinstance(size, numbers.Integral) and 0 <= int(size) <= LARGEST_SIZE for size in shape
    ):
        raise ArgumentError(
            f"argument '{spec.name}': expected a shape for {spec}, with sizes from 0 to "
            f"{LARGEST_SIZE}, got {given!r}"
        )
    _check_static_sizes(spec, shape)
    return tuple(map(int, shape))


def _size_error(
    spec: TensorSpec, dim: int, expected: str, actual: int, reason: str | None = None
) -> ArgumentError:
    return ArgumentError(
        f"argument '{spec.name}': expected the size of dimension {dim} to be {expected}, "
        f"got {actual}{f'; {reason}' if reason else ''}"
    )


def _describe_origins(text: str, origins: Mapping[str, tuple[TensorSpec, int, int]]) -> str:
    used = (origins[symbol] for symbol in formula.symbols(text))
    return ", ".join(f"{spec.name}.shape[{dim}] = {actual}" for spec, dim, actual in used)


def _in_terms_of_shape(spec: TensorSpec, dim: int) -> str:
    size = spec.shape[dim]
    assert isinstance(size, SymbolicSize) and size.linear is not None
    _, scale, offset = size.linear
    text = f"{spec.name}.shape[{dim}]"
    if offset:
        text = f"({text} {-offset:+})"
    return text if scale == 1 else f"({text} // {scale})"


def _decode_spec(data: Mapping[str, Any], framework: ModuleType) -> TensorSpec:
    dtype = framework.dtype_named(data["dtype"])
    return TensorSpec(data["name"], dtype, tuple(_decode_size(size) for size in data["shape"]))


def _decode_size(data: Any) -> int | SymbolicSize:
    if isinstance(data, int):
        return data
    return SymbolicSize(data["expression"], tuple(data["linear"]) if data["linear"] else None)
