"""Cuts a call that has an equation into steps of one or two operands, and settles the dtypes between them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from anylt import dtypes, networks
from anylt.arrays.base import Library
from anylt.binding import Binding
from anylt.composing import activation_function, input_name
from anylt.device import HOST
from anylt.equations import MAX_ELEMENTS, UNIT, Network, label_name, operand_name, resolve
from anylt.errors import InvalidInput, Unsupported
from anylt.networks import Node, labels_in
from anylt.planning.arguments import Arguments, Described, describe
from anylt.planning.contractions import Contraction
from anylt.planning.options import parse_options
from anylt.planning.placing import located
from anylt.planning.plan import Selected, bound_to, selected_for
from anylt.spec import MAX_RANK, Spec
from anylt.subscripts import Subscripts
from anylt.tracing import trace

_IDENTITY = activation_function(None)
_IS_NOT_ZERO, _ITS_NUMBERS = trace(lambda x: x != 0, (), {})
#: Operands whose products are summed in a wider dtype, so that converting them to it would gain nothing.
_SUMMED_IN = {"float32": {*dtypes.HALVES}, "int32": {"int8", "uint8"}}
#: A product of fewer multiplications takes less time than another step would.
_WORTH_A_STEP_ON_A_CPU, _WORTH_A_STEP_ON_A_GPU = 1 << 14, 1 << 20
#: How many times faster a GPU multiplies 16-bit floats than the float32 that their sums are kept in.
_HALVES_ARE_FASTER = 8


class Step(NamedTuple):
    #: Steps that are alike share it.
    selected: Selected
    #: The operands are numbered first, and then each step's result.
    sources: tuple[int, ...]
    equation: str
    #: The product of its labels' extents.
    work: int


class Chain(NamedTuple):
    """The last step takes the call's other arrays too, and its scalars; but a reduction's function is in the first."""

    steps: tuple[Step, ...]
    #: The caller's arrays by name, with the outputs last.
    specs: dict[str, Spec]
    operand_count: int
    #: The most that the intermediates take at one time.
    intermediate_bytes: int
    #: See `Arguments`.
    scalars: tuple[complex, ...]


class _Array(NamedTuple):
    labels: tuple[int, ...]
    spec: Spec


def _peak(steps: Iterable[tuple[tuple[int, ...], int]], operand_count: int) -> int:
    """From each step's sources, and the bytes of its result if that is an intermediate."""
    sizes, alive, most = [0] * operand_count, 0, 0
    for sources, size in steps:
        sizes.append(size)
        most = max(most, alive + size)
        alive += size - sum(sizes[source] for source in sources)
    return most


class _Builder:
    def __init__(self, contraction: Contraction, arguments: Arguments, specs_allowed: bool) -> None:
        self.contraction, self.arguments = contraction, arguments
        self.options = parse_options(arguments.options)
        described = describe(arguments.arrays, specs_allowed=specs_allowed)
        self.library, self.location = described.library, located(described, self.options)
        self.promote = described.promote
        self.count, named = len(contraction.equation.inputs), [*described.specs.items()]
        self.operands, self.terms = dict(named[: self.count]), dict(named[self.count :])
        self.network = resolve(contraction.equation, [spec.shape for spec in self.operands.values()])
        self.arrays = [*map(_Array, self.network.inputs, self.operands.values())]
        self.scalars = arguments.scalars
        self.steps: list[Step] = []
        if not any(dtypes.real_of(spec.dtype) == "float32" for spec in self.operands.values()):
            # `precision` is not meant for intermediates that happen to be float32.
            constraints = self.options.constraints._replace(precision="full")
            self.options = self.options._replace(constraints=constraints)
        self._alike: dict[object, Selected] = {}
        #: Truth values are multiplied by "and" and added by "or", unless the call asks for more than NumPy's would.
        self.is_logical = (
            all(spec.dtype == "bool" for spec in self.operands.values())
            and (self.count > 1 or bool(self.network.dropped))
            and not contraction.combination
            and self.options.out_dtype in (None, "bool")
            and self._is_bare(arguments)
        )
        if self.is_logical:
            self.arguments = arguments._replace(function=_IS_NOT_ZERO, scalars=(*self.scalars, *_ITS_NUMBERS))
            self.options = self.options._replace(out_dtype="float32")

    def _common_dtype(self) -> str:
        return reduce(self.promote, dict.fromkeys(spec.dtype for spec in self.operands.values()))

    def _is_bare(self, given: Arguments) -> bool:
        return given.function == _IDENTITY and self.terms.keys() <= {"out"}

    def chain(self) -> Chain:
        if self.count > 1 and not self.contraction.combination:
            self._multiply()
        else:
            self._combine()
        last = self.steps[-1].selected.binding
        outputs = {output.name: last.specs[output.name] for output in last.outputs}
        sizes = [array.spec.nbytes for array in self.arrays[self.count : -1]]
        peak = _peak(zip((step.sources for step in self.steps), sizes, strict=False), self.count)
        if (limit := self.contraction.memory_limit) is not None and peak > limit:
            raise Unsupported(
                f"the best order that was found needs {peak} bytes of intermediates at one time, and memory_limit is "
                f"{limit}; raise it, or contract slices of the operands"
            )
        specs = self.operands | self.terms | outputs
        return Chain(tuple(self.steps), specs, self.count, peak, self.scalars)

    # Steps

    def _inner(self, keeps_function: bool) -> Arguments:
        """For a step before the last."""
        if keeps_function:
            return self.arguments._replace(scalars=(1, 1, *self.arguments.scalars[2:]))
        return self.arguments._replace(function=_IDENTITY, scalars=(1, 1), number_names=())

    def _subscripts(
        self, arrays: Sequence[_Array], output: Sequence[int], reduction: str | None
    ) -> Subscripts:
        """With a `reduction`, the arrays after the first are the function's; without, they are b."""
        others = (input_name(operand_name(at)) for at in range(1, len(arrays))) if reduction else "b"
        # Numbered afresh, so that steps that are alike are equal.
        own = {x: at for at, x in enumerate(dict.fromkeys(x for array in arrays for x in array.labels))}
        labels = (tuple(own[x] for x in array.labels) for array in arrays)
        return Subscripts(
            tuple(zip(("a", *others), labels, strict=False)),
            tuple(own[x] for x in output),
            reduction or "sum",
        )

    def _bind(
        self,
        arrays: Sequence[_Array],
        output: Sequence[int],
        arguments: Arguments,
        terms: Mapping[str, Spec],
        out_dtype: str | None,
        dtype: str | None = None,
        reduction: str | None = None,
    ) -> Binding:
        """`dtype` is what the arrays are converted to, in place of what they would promote to."""
        form = self._subscripts(arrays, output, reduction)
        specs = {name: array.spec for (name, _), array in zip(form.labels, arrays, strict=True)}
        options = self.options._replace(out_dtype=out_dtype)
        described = Described({**specs, **terms}, self.library, self.location)
        return bound_to(arguments._replace(form=form), described, options, dtype)

    def _add(
        self, sources: tuple[int, ...], output: tuple[int, ...], binding: Binding, given: Arguments
    ) -> int:
        """Returns the number of the step's result."""
        key = binding.form, binding.request, *binding.specs.values()
        if key not in self._alike:
            self._alike[key] = selected_for(given, binding, self.location, self.options)
        inputs = [self.arrays[source].labels for source in sources]
        work = self.network.size_of(labels_in(label for term in inputs for label in term))
        self.steps.append(Step(self._alike[key], sources, self.network.text_of(inputs, output), work))
        self.arrays.append(_Array(output, binding.specs[binding.outputs[0].name]))
        return len(self.arrays) - 1

    def _add_inner(
        self, sources: tuple[int, ...], output: tuple[int, ...], out_dtype: str, dtype: str | None = None
    ) -> int:
        size = self.network.size_of(output)
        if len(output) > MAX_RANK or size >= MAX_ELEMENTS:
            raise Unsupported(
                f"the best order that was found has an intermediate of {len(output)} axes and about "
                f"2^{math.log2(size or 1):.0f} elements, which no memory holds; give another as optimize="
            )
        bare = self._inner(keeps_function=self.is_logical)
        arrays = [self.arrays[source] for source in sources]
        return self._add(sources, output, self._bind(arrays, output, bare, {}, out_dtype, dtype), bare)

    def _add_last(
        self, sources: tuple[int, ...], given: Arguments, out_dtype: str | None, dtype: str | None = None
    ) -> None:
        arrays, output = [self.arrays[source] for source in sources], self.network.output
        self._add(sources, output, self._bind(arrays, output, given, self.terms, out_dtype, dtype), given)

    def _result_dtype(self, given: Arguments, dtype: str, only_selects: bool) -> str:
        """What one step would give on operands of `dtype`. It checks the call's other arrays too."""
        output = self.network.output
        arrays = [_Array(output, Spec(self.network.shape_of(output), dtype)), _Array((), Spec((), dtype))]
        return self._bind(
            arrays[: 2 - only_selects], output, given, self.terms, self.options.out_dtype
        ).result

    # One operand, or a function of several

    def _combine(self) -> None:
        network, arguments, combination = self.network, self.arguments, self.contraction.combination
        sources, operands = tuple(range(self.count)), self.arrays[: self.count]
        kind = combination.reduction if combination else "sum"
        _check_reducible(network, kind)
        # Otherwise the first operand would have more say than the others.
        common = self._common_dtype() if self.count > 1 else None

        def bind(given: Arguments, terms: Mapping[str, Spec], out_dtype: str | None) -> Binding:
            return self._bind(operands, network.output, given, terms, out_dtype, common, kind or "sum")

        if not (combination and kind) and not network.dropped:
            self._add(sources, network.output, bind(arguments, self.terms, self.options.out_dtype), arguments)
            return
        first, last = self._inner(keeps_function=bool(combination)), arguments
        if combination:
            last = arguments._replace(function=_IDENTITY, scalars=arguments.scalars[:2])
        natural = bind(first, {}, None).result
        # Truth values are counted.
        natural = "int32" if natural == "bool" and kind in ("sum", "product") else natural
        result = self._result_dtype(last, natural, kind in ("max", "min"))
        wide = dtypes.epilogue_dtype(natural, result) if dtypes.rank(result) else result
        reducing = bind(first, {}, wide)
        if reducing.outputs[0].name != "out":
            raise InvalidInput("the equation reduces what the function returns, which must be one value")
        # A sum of `einsum` can be scaled term by term, but not what a function makes, nor a max.
        scales_after = combination is not None and combination.is_scaled
        if (
            self._is_bare(last)
            and result in (reducing.specs["out"].dtype, *dtypes.HALVES)
            and not scales_after
        ):
            self._add(sources, network.output, bind(arguments, self.terms, result), arguments)
            return
        reduced = self._add(sources, network.output, reducing, first)
        self._add_last((reduced,), last, result, wide)

    # Products

    def _multiply(self) -> None:
        common = self._common_dtype()
        if self.count == 2 and common != "bool" and not any(self._lone_labels(self._tree(1)[0], common)):
            self._add_last((0, 1), self.arguments, self.options.out_dtype)
            return
        if common == "bool":
            common = "float32" if self.is_logical else "uint8"
        is_eight_bit = all(dtypes.ITEMSIZE[spec.dtype] == 1 for spec in self.operands.values())
        nominal = "int8" if is_eight_bit and common == "int16" else common
        result = self._result_dtype(self.arguments, nominal, False)
        held = _held_dtype(common, result)
        orders = [networks.memory_order(*array) for array in self.arrays]
        nodes = networks.laid_out(self.network, self._tree(dtypes.ITEMSIZE[held]), orders)
        places = list(range(self.count))
        for node in nodes:
            node = node._replace(sources=tuple(places[source] for source in node.sources))
            sources, wide = [], "float32" if held in dtypes.HALVES else held
            for source, lone in zip(node.sources, self._lone_labels(node, held), strict=True):
                kept = tuple(x for x in networks.memory_order(*self.arrays[source]) if x not in lone)
                sources.append(self._add_inner((source,), kept, wide, wide) if lone else source)
            found = {self.arrays[source].spec.dtype for source in sources}
            dtype = wide if (*sources,) != node.sources else held
            if len(found) == 1 and found <= _SUMMED_IN.get(dtype, set()):
                (dtype,) = found
            if len(places) < self.count + len(nodes) - 1:
                places.append(self._add_inner(tuple(sources), node.labels, held, dtype))
            else:
                self._add_last(tuple(sources), self.arguments, result, dtype)

    def _tree(self, itemsize: int) -> list[Node]:
        """The first that keeps to the memory limit, or else the one that comes closest."""
        network, limit, tried = self.network, self.contraction.memory_limit, []
        if self.options.constraints.batch_invariant:
            # Neither the extents nor a limit on them may change the order.
            network, limit = network._replace(extents=(16,) * len(network.extents)), None
        for nodes in networks.trees(network, self.contraction.optimize, limit and limit // itemsize):
            peak = _peak(((x.sources, network.size_of(x.labels) * itemsize) for x in nodes[:-1]), self.count)
            if limit is None or peak <= limit:
                return nodes
            tried.append((peak, nodes))
        return min(tried)[1]

    def _lone_labels(self, node: Node, dtype: str) -> list[set[int]]:
        """Of each source, those that nothing else has and that are better summed in a step of their own."""
        left, right = ({*self.arrays[source].labels} - {UNIT} for source in node.sources)
        on_cpu, size_of = self.location == HOST, self.network.size_of
        least_work = _WORTH_A_STEP_ON_A_CPU if on_cpu else _WORTH_A_STEP_ON_A_GPU
        least_gain = _HALVES_ARE_FASTER if dtype in dtypes.HALVES and not on_cpu else 2
        is_free = not self.options.constraints.batch_invariant and size_of(left | right) >= least_work
        lone = (own.difference(other, node.labels) for own, other in ((left, right), (right, left)))
        return [labels if is_free and size_of(labels) >= least_gain else set() for labels in lone]


def _held_dtype(common: str, result: str) -> str:
    """Of the intermediates, from the operands' and the result's."""
    if not dtypes.rank(common):
        # Integers wrap around alike wherever it happens, but must not on their way to a float.
        return "float64" if dtypes.rank(result) else max(result, common, key=dtypes.ITEMSIZE.__getitem__)
    return "float32" if common in dtypes.HALVES and result != common else common


def _check_reducible(network: Network, reduction: str | None) -> None:
    for label in network.dropped:
        name = label_name(network.names[label])
        if reduction is None:
            raise InvalidInput(
                f"the output lacks {name}; add it after '->', or reduce over it with lt.reduce"
            )
        if reduction in ("max", "min") and not network.extents[label]:
            raise InvalidInput(f"{name} has extent 0, and there is no {reduction} of nothing")


def select_chain(
    contraction: Contraction, arguments: Arguments, *, specs_allowed: bool
) -> tuple[Chain, Library | None]:
    """The steps, whose algorithms are still to be chosen."""
    builder = _Builder(contraction, arguments, specs_allowed)
    return builder.chain(), builder.library
