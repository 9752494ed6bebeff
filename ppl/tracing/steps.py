"""A jaxpr as a flat list of the operations that its outputs need. It can be run, but no longer differentiated."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var
from jax.typing import ArrayLike

Value = TypeVar("Value")

CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")  # not a checkpoint, which must stay one
# These only move or repeat the entries of their first operand. The first kind needs no index, and has one result.
RESHAPINGS = {"broadcast_in_dim", "reshape", "squeeze", "slice", "transpose"}
REARRANGEMENTS = RESHAPINGS | {"dynamic_slice", "gather", "rev", "tile", "copy", "split", "unstack"}
IDENTITIES: set[Primitive] = set()  # those that matter only to differentiation


class Block(NamedTuple):
    steps: list["Step"]
    outputs: tuple[int, ...]


class Step(NamedTuple):
    """A `while` has a test and a body. Its operands are the first state, and its results stand for each state."""

    equation: JaxprEqn
    operands: tuple[int, ...]
    results: tuple[int, ...]
    loop: tuple[Block, ...] = ()

    @property
    def wiring(self) -> Hashable:
        blocks = tuple((len(block.steps), block.outputs) for block in self.loop)
        return self.equation.primitive, self.equation.ctx, self.operands, self.results, blocks

    @property
    def params(self) -> dict[str, object]:
        own = {} if self.loop else self.equation.params
        return {name: value.signature if isinstance(value, Interchangeable) else value for name, value in own.items()}


class Interchangeable:
    """A primitive's parameter that an operand names too. Compiled code needs only its signature, and serves others."""

    signature: Hashable


class Steps:
    """Values are numbered, the inputs first. `kept` says which of the jaxpr's outputs are wanted."""

    def __init__(self, jaxpr: Jaxpr, constants: Sequence[ArrayLike], kept: Sequence[int] | None = None) -> None:
        self.types: list[ShapedArray] = []
        self.constants: dict[int, ArrayLike] = {}
        self.written: set[int] = set()  # the constants that are literals in the body of a call or a loop
        self.inputs = [self._new(variable) for variable in jaxpr.invars]
        steps, outputs = self._inlined(jaxpr, constants, self.inputs, is_inner=False)
        needed: set[int] = set()
        self.whole = _live(Block(steps, outputs if kept is None else tuple(outputs[i] for i in kept)), needed)
        self.steps, self.outputs = list(_all_steps(self.whole)), self.whole.outputs
        self.constants = {number: value for number, value in self.constants.items() if number in needed}

    @staticmethod
    def of(jaxpr: Jaxpr | ClosedJaxpr) -> "Steps":
        return Steps(*_opened(jaxpr))

    def _new(self, atom: Var | Literal, value: ArrayLike | None = None) -> int:
        if value is not None:
            self.constants[len(self.types)] = value
        self.types.append(type_of(atom))
        return len(self.types) - 1

    def _inlined(
        self, jaxpr: Jaxpr, constants: Sequence[ArrayLike], inputs: Sequence[int], is_inner: bool = True
    ) -> Block:
        numbers = {var: self._new(var, value) for var, value in zip(jaxpr.constvars, constants, strict=True)}
        numbers.update(zip(jaxpr.invars, inputs, strict=True))
        steps: list[Step] = []

        def number_of(atom: Var | Literal) -> int:
            if not isinstance(atom, Literal):
                return numbers[atom]
            if is_inner:
                self.written.add(len(self.types))
            return self._new(atom, atom.val)

        for equation in jaxpr.eqns:
            name, params = equation.primitive.name, equation.params
            results = operands = tuple(map(number_of, equation.invars))
            if name in CALLS:
                inner, results = self._inlined(*_opened(params.get("jaxpr") or params["call_jaxpr"]), operands)
                steps += inner
            elif equation.primitive not in IDENTITIES:
                results = tuple(map(self._new, equation.outvars))
                is_loop = name == "while" and not equation.effects
                steps.append((self._loop if is_loop else Step)(equation, operands, results))
            numbers.update(zip(equation.outvars, results, strict=True))
        return Block(steps, tuple(map(number_of, jaxpr.outvars)))

    def _loop(self, equation: JaxprEqn, operands: tuple[int, ...], state: tuple[int, ...]) -> Step:
        params, first = equation.params, len(operands) - len(state)
        test = self._inlined(*_opened(params["cond_jaxpr"]), operands[: params["cond_nconsts"]] + state)
        body = self._inlined(*_opened(params["body_jaxpr"]), operands[params["cond_nconsts"] : first] + state)
        return Step(equation, operands[first:], state, (test, body))


def interpreted(
    closed: ClosedJaxpr, arguments: Sequence[Value], apply: Callable[[JaxprEqn, list[Value]], Sequence[Value]]
) -> list[Value]:
    """Its outputs, where `apply` gives each equation's results from its operands."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Var | Literal) -> Value:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def followed(
    jaxpr: Jaxpr, given: Mapping[Var, Value], rule: Callable[[JaxprEqn, list[Value | None]], Sequence[Value | None]]
) -> dict[Var, Value]:
    """A fact about each variable that depends on the `given` ones. `rule` is given None for the other operands."""
    facts = dict(given)
    for equation in jaxpr.eqns:
        if any(operands := facts_of(equation.invars, facts)):
            made = zip(equation.outvars, rule(equation, operands), strict=True)
            facts.update((variable, fact) for variable, fact in made if fact and variable not in given)
    return facts


def facts_of(atoms: Sequence[Var | Literal], facts: Mapping[Var, Value]) -> list[Value | None]:
    return [None if isinstance(atom, Literal) else facts.get(atom) for atom in atoms]


def type_of(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


def bound(primitive: Primitive, operands: Sequence[ArrayLike], params: dict[str, object]) -> object:
    """The result of an equation with these parameters."""
    own = primitive.get_bind_params(params)
    functions, own = own if isinstance(own, tuple) else ((), own)  # a pair in JAX 0.9
    return primitive.bind(*functions, *operands, **own)


def _opened(jaxpr: Jaxpr | ClosedJaxpr) -> tuple[Jaxpr, Sequence[ArrayLike]]:
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def _live(block: Block, needed: set[int]) -> Block:
    needed.update(block.outputs)
    live = []
    for step in reversed(block.steps):
        if step.equation.effects or not needed.isdisjoint(step.results):
            needed.update(step.operands)
            live.append(step._replace(loop=tuple(_live(inner, needed) for inner in step.loop)) if step.loop else step)
    return Block(live[::-1], block.outputs)


def _all_steps(block: Block) -> Iterator[Step]:
    for step in block.steps:
        yield step
        for inner in step.loop:
            yield from _all_steps(inner)


def comparable(value: object) -> Hashable:
    """Equal only for two parameters or constants that compile to the same code. A function equals only itself."""
    if isinstance(value, tuple | list):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return tuple((name, comparable(part)) for name, part in value.items())
    if isinstance(value, Jaxpr | ClosedJaxpr):
        body = Steps.of(value)
        steps = [(step.wiring, step.params) for step in body.steps]
        return comparable([list(map(str, body.types)), body.inputs, body.constants, steps, body.outputs])
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, comparable(jax.random.key_data(value))
    if isinstance(value, float | complex) or (hasattr(value, "__array__") and not isinstance(value, type)):
        array = np.asarray(value)  # by its bytes, since -0.0 equals 0.0 and NaN equals nothing
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    return value
