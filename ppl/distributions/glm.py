"""What all GLMs share: argument checks, the JAX version, and the hand-over to a kernel."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from ppl.data.array import fields_of, in_label_order, require_aligned
from ppl.data.checks import require_finite, require_numeric
from ppl.data.snapshot import as_array
from ppl.distributions import validity
from ppl.distributions.formula import Formula, evaluate, over_rows
from ppl.distributions.validity import is_constant
from ppl.errors import DataError
from ppl.ocl.device import Device
from ppl.ocl.fused import fused_sum
from ppl.ocl.plan import Plan
from ppl.ocl.resident import Resident
from ppl.ocl.selection import Backend, checked, current_scope, place
from ppl.ocl.spec import Operand, Spec

LARGE_COUNT = 10_000  # the plain forms lose about count * 1e-15 per row


class GLM(Distribution):
    """A likelihood in eta = alpha + x @ beta, with one outcome per row of x.

    A family sets `formula`, `support`, `arg_constraints` (its other arguments, each a scalar or one value
    per row) and `draw`. docs/distributions.md has an example.
    """

    formula: ClassVar[Formula]
    formula_for_large_counts: ClassVar[Formula | None] = None
    row_cost: ClassVar[float] = 50  # of `formula.row` in JAX, in columns of x; guides backend="auto"
    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("x", "alpha", "beta")
    pytree_aux_fields = ("backend",)
    _alpha_name = "alpha"
    _problem: DataError | None = None

    def __init__(self, x: Any, alpha: Any, beta: Any, *, backend: Backend | None = None, **arguments: Any) -> None:
        if arguments.keys() != self.arg_constraints.keys():
            raise TypeError(f"{type(self).__name__} takes the keyword arguments {list(self.arg_constraints)}.")
        self.x, self.alpha, self.beta = as_array(x), as_array(alpha), as_array(beta)
        self.beta = in_label_order(self.beta, [column.name for column in fields_of(self.x)])
        for name, value in arguments.items():
            setattr(self, name, as_array(value))
        self.backend = None if backend is None else checked(backend)
        super().__init__(batch_shape=self.x.shape[:1], validate_args=False)
        try:
            self._check_arguments()
        except DataError as problem:
            if current_scope() is None:
                raise
            self._problem = problem  # raised on use, when the site's name is known

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        """One outcome for each entry of eta."""
        raise NotImplementedError(f"{type(self).__name__} defines no draw(key, eta), so it cannot predict.")

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        eta = self.linear_predictor()
        return self.draw(key, jnp.broadcast_to(eta, (*sample_shape, *eta.shape)))

    def linear_predictor(self) -> jax.Array:
        self._raise_problem()
        return jnp.matmul(jnp.asarray(self.x, float), jnp.asarray(self.beta, float)) + jnp.asarray(self.alpha, float)

    def log_prob(self, value: Any) -> jax.Array:
        """The log density of each row. This runs in JAX: `backend` governs the fused sum."""
        y = self._outcome(value, batched=True)
        formula, eta = self._formula(y), self.linear_predictor()
        arguments = {"y": y} | self._per_row() | _looked_up(self._tables(), y)
        rows = self._rows(formula, eta, arguments)
        if formula.base:
            rows += evaluate(formula.base, formula.base_arguments(arguments))
        in_support = is_constant(y) or self.support(y)
        return validity.minus_infinity_unless(self._valid() & in_support, rows)

    def total_log_prob(self, value: Any) -> jax.Array:
        """The log density summed over the rows, in one pass over x."""
        y = self._outcome(value, batched=False)
        formula, tables = self._formula(y), self._tables()
        spread = np.broadcast_to if is_constant(y) else jnp.broadcast_to
        arguments = {"y": y if y.ndim else spread(y, self.batch_shape)} | self._per_row()
        total = self._row_total(formula, {"x": self.x, "alpha": self.alpha, "beta": self.beta} | arguments, tables)
        if formula.base and self.batch_shape[0]:
            total += self._base_total(formula, arguments, tables)
        return validity.minus_infinity_unless(self._valid() & validity.satisfies(y, self.support), total)

    # The ordered and the categorical family replace some of the next four.

    def _per_row(self) -> dict[str, Any]:
        return {name: _scalar_if_single(getattr(self, name)) for name in self.arg_constraints}

    def _tables(self) -> dict[str, Any]:
        """Arguments of the formula that have one value per class."""
        return {}

    def _check_shapes(self) -> None:
        if self.beta.shape != self.x.shape[1:]:
            raise DataError(
                f"beta has shape {self.beta.shape}, but x has {self.x.shape[1]} columns. Use shape=x.shape[1]."
            )
        for name, value in ({self._alpha_name: self.alpha} | self._per_row()).items():
            if value.shape != (1,):
                self._require_one_per_row(name, value)

    def _outcome_advice(self) -> str:
        return ""

    def _constrained(self) -> list[tuple[str, Any, Any]]:
        own = [(name, getattr(self, name), constraint) for name, constraint in self.arg_constraints.items()]
        return [(self._alpha_name, self.alpha, constraints.real), ("beta", self.beta, constraints.real), *own]

    def _check_arguments(self) -> None:
        require_numeric("x", self.x, as_predictors=True)
        if self.x.ndim != 2:
            raise DataError(
                f"x has shape {self.x.shape}, but must be (rows, columns). For one predictor use x[:, None]."
            )
        self._check_shapes()
        self._resident_x()
        for name, value, constraint in self._constrained():
            validity.require_valid(name, value, constraint)

    def _resident_x(self) -> Resident | None:
        if not is_constant(self.x):
            return None
        resident = Resident.of(self.x)
        resident.derived("finite", lambda: require_finite("x", self.x))
        return resident

    def _require_one_per_row(self, name: str, value: Any) -> None:
        rows = self.batch_shape[0]
        if value.shape not in ((), (rows,)):
            fix = "Flatten it with .ravel()." if value.size == rows else "Give one value per row."
            raise DataError(
                f"{name} has shape {value.shape}, but x has {rows} rows, so it needs shape ({rows},). {fix}"
            )
        require_aligned("x", self.x, name, value)

    def _raise_problem(self) -> None:
        if self._problem:
            raise DataError(str(self._problem))

    def _outcome(self, value: Any, batched: bool) -> Any:
        self._raise_problem()
        y = as_array(value)
        if not (batched and y.shape[-1:] == self.batch_shape):
            self._require_one_per_row("y", y)
        validity.require_outcome_kind(y, self)
        validity.require_valid("y", y, self.support, self._outcome_advice())
        return y

    def _valid(self) -> Any:
        valid: Any = True
        for _, value, constraint in [("x", self.x, constraints.real), *self._constrained()]:
            if not is_constant(value):
                valid &= jnp.all(jnp.isfinite(value) & (constraint is constraints.real or constraint(value)))
        return valid

    def _formula(self, y: Any) -> Formula:
        if self.formula_for_large_counts:
            counts = [y, *(value for _, value, constraint in self._constrained() if constraint.is_discrete)]
            if not all(is_constant(c) and np.max(np.asarray(c), initial=0) <= LARGE_COUNT for c in counts):
                return self.formula_for_large_counts
        return self.formula

    def _rows(self, formula: Formula, eta: jax.Array, arguments: dict[str, Any]) -> jax.Array:
        if eta.ndim == 1:
            return evaluate(formula.row, arguments | {"eta": eta})
        shape = jnp.broadcast_shapes(jnp.shape(arguments["y"]), eta.shape[:1])
        flat = {
            "y": jnp.broadcast_to(arguments["y"], shape).ravel(),
            "eta": jnp.broadcast_to(eta, (*shape, eta.shape[1])).reshape(-1, eta.shape[1]),
        }
        return evaluate(over_rows(formula.row), flat).reshape(shape)

    def _row_total(self, formula: Formula, arguments: dict[str, Any], tables: dict[str, Any]) -> jax.Array:
        (rows, columns), predictors = self.x.shape, self.beta.shape[1] if self.beta.ndim == 2 else 1
        arguments = arguments | {"alpha": _scalar_if_single(self.alpha)} | tables
        x = self._resident_x()

        def kind(name: str) -> Any:
            if name in tables:
                return "table"
            if arguments[name].ndim == 0 or (name == "alpha" and predictors > 1):
                return "shared"
            return "constant" if is_constant(arguments[name]) else "varying"

        kinds = {name: kind(name) for name in arguments if name not in ("x", "beta")}
        sizes = {name: arguments[name].size if kinds[name] in ("shared", "table") else 1 for name in kinds}
        spec = Spec(formula.row, tuple(Operand(name, kinds[name], sizes[name]) for name in kinds), columns, predictors)
        fixed = {operand.name: Resident.of(arguments[operand.name]) for operand in spec.inputs("constant")}
        on_device = {name: resident.values for name, resident in (fixed | ({"x": x} if x else {})).items()}

        def in_jax(moving: dict[str, Any]) -> jax.Array:
            values = moving | on_device
            eta = jnp.matmul(values.pop("x"), values.pop("beta")) + values.pop("alpha")
            return self._rows(formula, eta, values | _looked_up({t: values[t] for t in tables}, values["y"])).sum()

        def prepare(device: Device) -> Plan | None:
            return Plan.of(spec, device, rows, x, list(fixed.values())) if rows else None

        # Without a resident matrix a kernel saves no memory traffic, so only an explicit choice runs one.
        work = rows * (columns * predictors + self.row_cost * predictors) if x and columns else 0
        self._plan = place(self.backend, work, prepare)
        moving = {name: jnp.asarray(value, float) for name, value in arguments.items() if name not in on_device}
        if scope := current_scope():
            scope.likelihoods.append(self._plan)
        return fused_sum(self._plan, moving, in_jax) if self._plan else in_jax(moving)

    def _base_total(self, formula: Formula, arguments: dict[str, Any], tables: dict[str, Any]) -> jax.Array:
        y, weights = arguments["y"], None
        if self.support.is_discrete and is_constant(y) and all(v.ndim == 0 for v in self._per_row().values()):
            resident = Resident.of(y)
            y, weights = resident.derived("distinct", lambda: _distinct(resident.values))
        terms = evaluate(formula.base, formula.base_arguments(arguments | {"y": y} | _looked_up(tables, y)))
        if terms.ndim == 0:
            return terms * self.batch_shape[0]
        return jnp.sum(terms if weights is None else terms * weights)


def _scalar_if_single(value: Any) -> Any:
    return value.reshape(()) if value.shape == (1,) else value


def _looked_up(tables: dict[str, Any], y: Any) -> dict[str, Any]:
    return {name: jnp.take(table, jnp.asarray(y, int), mode="clip") for name, table in tables.items()}


def _distinct(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if counts.max() > LARGE_COUNT:
        values, weights = np.unique(counts, return_counts=True)
        return values, weights.astype(float)
    weights = np.bincount(counts.astype(int))
    return np.flatnonzero(weights).astype(float), weights[weights > 0].astype(float)
