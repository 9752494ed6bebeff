"""The class that a family extends."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ppl.data.array import Array, in_label_order
from ppl.data.labels import columns_of
from ppl.data.snapshot import as_array, as_design
from ppl.data.sparse import SparseData
from ppl.design.design import WEIGHT
from ppl.distributions import validity
from ppl.distributions.bounds import SHAPE, capped, is_shape
from ppl.distributions.glm import dispatch, maths, validation
from ppl.distributions.glm.formula import Formula, evaluate
from ppl.distributions.links import LINKS, Link
from ppl.distributions.protocols import Labels, class_labels
from ppl.errors import DataError, OptionError
from ppl.messages.wording import listing
from ppl.ocl.selection import Backend, checked
from ppl.tracing.constants import is_constant, is_inside_model
from ppl.tracing.freshness import refresh
from ppl.tracing.process import require_unforked

_COST_OF_A_LINK = 30  # as for `GLM.row_cost`


class GLM(Distribution):
    """The class to extend for a family of your own: a likelihood in eta = alpha + x beta, with one outcome a row.

    A family sets `formula`, `support` and `arg_constraints`, and for prediction `draw` and `expected`. If it sets
    `links` too, it gains `with_link`. docs/distributions.md has an example.

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
        **arguments: those that `arg_constraints` names, each a number or one for each row.
    """

    formula: ClassVar[Formula]
    formula_for_large_counts: ClassVar[Formula | None] = None
    links: ClassVar[tuple[str, ...]] = ()  # that it can take. `formula`, `draw` and `expected` are for the first.
    row_cost: ClassVar[float] = 50  # of `formula.row` in JAX, in columns of x; guides backend="auto"
    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("x", "alpha", "beta")
    pytree_aux_fields = ("backend",)
    _alpha_name = "alpha"
    _tails_iterate = False  # a kernel has no loops, so such a family is censored or truncated in JAX
    _may_be_infinite = ""  # a shape that has a limit there. As a parameter, it can only have overflowed.
    _problem: DataError | None = None

    def __init__(self, x: Any, alpha: Any, beta: Any, *, backend: Backend | None = None, **arguments: Any) -> None:
        require_unforked()
        if arguments.keys() != self.arg_constraints.keys():
            raise TypeError(f"{type(self).__name__} takes the keyword arguments {list(self.arg_constraints)}.")
        self.x, self.alpha, self.beta = as_design(x), as_array(alpha), as_array(beta)
        self.beta = in_label_order(self.beta, [column.name for column in columns_of(self.x)])
        for name, value in arguments.items():
            value = as_array(value)
            setattr(self, name, capped(value) if name == self._may_be_infinite and is_constant(value) else value)
        self.backend = None if backend is None else checked(backend)
        super().__init__(batch_shape=self.x.shape[:1], validate_args=False)
        try:
            self._check_arguments()
        except DataError as problem:
            if not is_inside_model():
                raise
            self._problem = problem  # raised on use, when the site's name is known

    def __init_subclass__(cls) -> None:
        """Each other link is a subclass, and an attribute of the family, which is where pickle looks for it."""
        super().__init_subclass__()
        cls.links = vars(cls).get("links", ())  # not inherited, since a subclass may give eta another meaning
        for name in cls.links[1:]:
            require_link(cls.__name__, (cls.links[0], *(new for own, new in LINKS if own == cls.links[0])), name)
            link, large = LINKS[cls.links[0], name], cls.formula_for_large_counts
            members = {
                "__module__": cls.__module__,
                "__qualname__": f"{cls.__qualname__}._with_{name}",
                "__doc__": f"{cls.__name__}, with the {name} link in place of its own.",
                "links": (name,),
                "formula": cls._linked(cls.formula, link),
                "formula_for_large_counts": large and cls._linked(large, link),
                "row_cost": cls.row_cost + _COST_OF_A_LINK,
            }
            setattr(cls, f"_with_{name}", type(f"{cls.__name__}.with_link({name!r})", (cls,), members))

    @classmethod
    def with_link(cls, link: str) -> type[Self]:
        """The family with another link, as in `BernoulliLogitGLM.with_link("probit")(x, alpha, beta)`.

        Args:
            link: one of the family's `links`.
        """
        require_link(cls.__name__, cls.links, link)
        return cls if link == cls.links[0] else getattr(cls, f"_with_{link}")

    @staticmethod
    def _linked(formula: Formula, link: Link) -> Formula:
        return formula.linked(link)

    def _on_own_scale(self, eta: jax.Array) -> jax.Array:
        link = self.formula.link
        return link.where_allowed(eta, link.mapped(eta)[0], jnp.nan) if link else eta

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        """One outcome for each entry of eta."""
        raise NotImplementedError(f"{type(self).__name__} defines no draw(key, eta), so it cannot predict.")

    def expected(self, eta: jax.Array) -> jax.Array:
        """The mean of the outcome, for each entry of eta."""
        raise NotImplementedError(f"{type(self).__name__} defines no expected(eta), so its mean is unknown.")

    @property
    def mean(self) -> jax.Array:
        return self.expected(self._on_own_scale(self.linear_predictor()))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        eta = self._on_own_scale(self.linear_predictor())
        return self.draw(key, jnp.broadcast_to(eta, (*sample_shape, *eta.shape)))

    def linear_predictor(self) -> jax.Array:
        self._raise_problem()
        x = self.x if isinstance(self.x, SparseData) else jnp.asarray(self.x, float)
        return x @ jnp.asarray(self.beta, float) + jnp.asarray(self.alpha, float)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The log density of each row. This runs in JAX: `backend` governs the fused sum."""
        y = self._outcome(value, batched=True)
        formula, eta = self._formula(y), self.linear_predictor()
        arguments = {"y": y} | self._per_row() | maths.looked_up(self._tables(), y)
        rows = maths.row_terms(formula, eta, arguments)
        if formula.base:
            rows += evaluate(formula.base, formula.base_arguments(arguments))
        in_support = is_constant(y) or self.support(y)
        return validity.minus_infinity_unless(self._arguments_in_range() & in_support, rows)

    def total_log_prob(self, value: ArrayLike) -> jax.Array:
        """The log density summed over the rows, in one pass over x."""
        return self._weighted_total(value, None)

    def _weighted_total(self, value: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        y = self._outcome(value, batched=False)
        total = self._sum(self._formula(y), y, weights, extra={}, backend=self.backend)
        return validity.minus_infinity_unless(validity.satisfies(y, self.support), total)

    def _sum(
        self, formula: Formula, y: Any, weights: Any, *, extra: maths.Arrays, backend: Any, extra_cost: float = 0
    ) -> jax.Array:
        """`formula` is the family's own, or a wrapper's, whose row takes the `extra` arguments too."""
        by_row = {"y": y} | ({} if weights is None else {WEIGHT: weights})
        arguments = {name: _spread(value, self.batch_shape) for name, value in by_row.items()} | self._per_row() | extra
        arguments |= {"x": self.x, "alpha": maths.scalar_if_single(self.alpha), "beta": self.beta}
        only_y_varies = all(value.ndim == 0 for value in self._per_row().values())
        total, alpha_is_finite, self._plans = dispatch.total(
            formula,
            arguments,
            self._tables(),
            backend=backend,
            row_cost=self.row_cost + extra_cost,
            by_count=self.support.is_discrete and is_constant(y) and only_y_varies,
        )
        return validity.minus_infinity_unless(self._arguments_in_range(with_alpha=False) & alpha_is_finite, total)

    # The ordered and the categorical family replace some of the next five.

    def _per_row(self) -> dict[str, Array]:
        return {name: maths.scalar_if_single(getattr(self, name)) for name in self.arg_constraints}

    def _tables(self) -> dict[str, jax.Array]:
        """Arguments of the formula that have one value per class."""
        return {}

    def _check_shapes(self) -> None:
        validation.require_one_per_column(self.beta, self.x)
        for name, value in ({self._alpha_name: self.alpha} | self._per_row()).items():
            if value.shape != (1,):
                validation.require_one_per_row(name.rstrip("_"), value, self.x)

    def _outcome_advice(self) -> str:
        return ""

    def _constrained(self) -> list[validation.Constrained]:
        own = [(name.rstrip("_"), getattr(self, name), within) for name, within in self.arg_constraints.items()]
        own += [(name, value, SHAPE) for name, value, within in own if is_shape(name, within)]
        return [(self._alpha_name, self.alpha, constraints.real), ("beta", self.beta, constraints.real), *own]

    def _check_arguments(self) -> None:
        validation.require_matrix(self.x)
        self._check_shapes()
        validation.finite_resident(self.x)
        for name, value, constraint in self._constrained():
            validity.require_valid(name, value, constraint)

    def _raise_problem(self) -> None:
        if self._problem:
            raise DataError(str(self._problem))

    def _outcome(self, value: ArrayLike, batched: bool) -> Array:
        require_unforked()
        refresh(self.formula, self.formula_for_large_counts)
        self._raise_problem()
        y = as_array(value)
        if not (batched and y.shape[-1:] == self.batch_shape):
            validation.require_one_per_row("y", y, self.x)
        validity.require_outcome_kind(y, self)
        validity.require_valid("y", y, self.support, self._outcome_advice())
        return y

    def _in_range(self) -> Array | bool:
        link = self.formula.link
        if link and link.is_restricted:
            return self._arguments_in_range() & link.allows(self.linear_predictor()).all()
        return self._arguments_in_range()

    def _arguments_in_range(self, with_alpha: bool = True) -> Any:
        checked = [entry for entry in self._constrained() if with_alpha or entry[0] != self._alpha_name]
        return validation.parameters_in_range([("x", self.x, constraints.real), *checked])

    def _argument_labels(self, outcome: object) -> list[tuple[Array, list[Labels]]]:
        columns = _distinct_names([column.name for column in columns_of(self.x)])
        if self.beta.ndim < 2:
            return [(self.beta, [columns])]
        classes = class_labels(outcome, self.beta.shape[1])
        return [(self.beta, [columns, classes]), (self.alpha, [classes])]

    def _formula(self, y: Array | None) -> Formula:
        """For outcomes y, or for any if that is None."""
        if self.formula_for_large_counts:
            counts = [y, *(value for _, value, constraint in self._constrained() if constraint.is_discrete)]
            if y is None or not all(
                is_constant(c) and np.max(np.asarray(c), initial=0) <= maths.LARGE_COUNT for c in counts
            ):
                return self.formula_for_large_counts
        return self.formula


def require_link(family: str, links: tuple[str, ...], link: object) -> None:
    if not (isinstance(link, str) and link in links):
        advice = f"It takes {'only ' * (len(links) == 1)}{listing(map(repr, links))}."
        raise OptionError(
            f"{family} cannot take link={link!r}. "
            + (advice if links else "Its class states no `links`, so leave link out.")
        )


def _spread(value: Any, shape: tuple[int, ...]) -> Any:
    return value if value.shape == shape else (np if is_constant(value) else jnp).broadcast_to(value, shape)


def _distinct_names(names: list[Hashable]) -> list[Hashable]:
    """Columns a, a become a, a.1."""
    names = [name if isinstance(name, str | int) else str(name) for name in names]
    if len(set(names)) == len(names):
        return names
    return [f"{name}.{names[:i].count(name)}" if name in names[:i] else str(name) for i, name in enumerate(names)]
