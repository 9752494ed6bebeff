"""The left side of a formula: its family, and the columns that belong to an outcome."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpyro.distributions import constraints

from ppl import distributions as dist
from ppl.distributions.glm.base import require_link
from ppl.errors import DataError, ModelError, OptionError
from ppl.formulas.columns import DataSource, as_factor, with_levels
from ppl.formulas.encoding import Encoder
from ppl.formulas.syntax import FormulaReader
from ppl.messages.wording import listing, suggest

_GLMS = {
    "normal": dist.NormalGLM,
    "student_t": dist.StudentTGLM,
    "double_exponential": dist.DoubleExponentialGLM,
    "bernoulli": dist.BernoulliLogitGLM,
    "binomial": dist.BinomialLogitGLM,
    "poisson": dist.PoissonLogGLM,
    "negative_binomial": dist.NegativeBinomialLogGLM,
    "ordered": dist.OrderedLogisticGLM,
    "categorical": dist.CategoricalLogitGLM,
    "gamma": dist.GammaLogGLM,
    "beta": dist.BetaLogitGLM,
    "weibull": dist.WeibullLogGLM,
    "lognormal": dist.LogNormalGLM,
}
_COUNTS = ("poisson", "negative_binomial", "binomial")
_FAMILIES: dict[str, tuple[Any, Any]] = (
    {name: (glm, None) for name, glm in _GLMS.items()}
    | {f"zero_inflated_{name}": (_GLMS[name], dist.ZeroInflatedGLM) for name in _COUNTS}
    | {f"hurdle_{name}": (_GLMS[name], dist.HurdleGLM) for name in (*_COUNTS, "gamma", "lognormal", "weibull", "beta")}
)
_IN_R = {  # the names that brms, glmmTMB and glm have
    "gaussian": "normal",
    "student": "student_t",
    "t_family": "student_t",
    "cumulative": "ordered",
    "ordinal": "ordered",
    "multinomial": "categorical",
    "negbinomial": "negative_binomial",
    "nbinom2": "negative_binomial",
    "zero_inflated_negbinomial": "zero_inflated_negative_binomial",
    "hurdle_negbinomial": "hurdle_negative_binomial",
    "quasipoisson": "negative_binomial",
}
_MOST_CLASSES = 100


class OutcomeColumns(NamedTuple):
    """The names of those that go with the outcome."""

    weights: str | None
    trials: str | None
    censored: str | None
    se: str | None = None


class Outcome:
    def __init__(
        self, text: str, family: object, columns: OutcomeColumns, reader: FormulaReader, source: DataSource
    ) -> None:
        self.family = family if isinstance(family, str) else getattr(family, "__name__", repr(family))
        self.glm, self.zeros = _family(family)
        self.is_ordered, self.is_categorical = self.family == "ordered", self.family == "categorical"
        self.arguments = {n.rstrip("_"): c for n, c in self.glm.arg_constraints.items() if n not in ("cuts", "trials")}
        self._columns, self._term = columns, reader.outcome(text)
        self._require_suitable_columns()
        self.sources = reader.aliases.columns_in(self._term)
        self._as_labels = bool(re.fullmatch(r"I\(C\(_c\d+_\)\)", str(self._term)))
        self._is_column = self._as_labels or (len(self.sources) == 1 and text.strip("`") == self.sources[0])
        self.name = self.sources[0] if self._is_column else text.replace("`", "")
        family = next((name for name, parts in _FAMILIES.items() if parts == (self.glm, self.zeros)), self.family)
        written = self.name if self._is_column else reader.aliases.written(self._term)[len("I(") : -1]
        self.identity = f"{written!r} with family={family!r}"  # however either is spelt
        self.all_columns = [*self.sources, *filter(None, columns)]
        self.se = columns.se
        self.trials, self.is_censored = columns.trials, bool(columns.censored)
        self.classes: list[Hashable] | None = None
        self.empty_classes: list[Hashable] = []
        self.codes: list[float] = []  # the classes' codes in the data, if dropping unused ones has changed them

    def learn(self, reader: FormulaReader, source: DataSource) -> None:
        self._encoder = None if self._is_column else Encoder([self._term], reader.aliases, source, as_numbers=True)
        values = self._values(source)
        is_labels = isinstance(values.dtype, pd.CategoricalDtype)
        if self.is_ordered and is_labels and not values.cat.ordered:
            raise DataError(
                f"The outcome {self.name!r} has labels in no order: {listing(map(repr, values.cat.categories))}. State "
                "it with pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
            )
        if self.is_ordered or self.is_categorical or (self.family == "bernoulli" and is_labels):
            shown, most = as_factor(values).categories.tolist(), 2 if self.family == "bernoulli" else _MOST_CLASSES
            declared = source.declared.get(self.name, shown) if self._is_column else shown
            # An unused class has a place in an order, and is the only other class that a single one has.
            self.classes = declared if self.is_ordered or (len(shown) == 1 and len(declared) == 2) else shown
            self.empty_classes = [label for label in self.classes if label not in shown]
            if self.is_categorical and self.classes != declared and isinstance(declared[0], str):
                self.codes = [declared.index(label) for label in self.classes]
            if not 2 <= len(self.classes) <= most:
                raise DataError(
                    f"The outcome {self.name!r} has {len(self.classes):,} levels ({listing(map(repr, self.classes))}), "
                    f"but family={self.family!r} needs {'2' if most == 2 else f'2 to {most}'}."
                    + " Declare the other, as by pd.Categorical(values, categories=[...])."
                    * (len(self.classes) == 1)
                )

    def _require_suitable_columns(self) -> None:
        for option, name in self._columns._asdict().items():
            if not isinstance(name, str | None):
                raise OptionError(f"{option} must be the name of a column, but is {type(name).__name__}.")
        if (self._columns.trials is None) == ("trials" in self.glm.arg_constraints):
            raise OptionError(
                f"trials is for family='binomial', not {self.family!r}."
                if self._columns.trials
                else f"family={self.family!r} needs trials='a column'. For outcomes of 0 and 1, use 'bernoulli'."
            )
        if self._columns.se and "sigma" not in self.arguments:
            raise OptionError(f"se takes the place of sigma, which family={self.family!r} does not have.")
        if self._columns.censored and self.glm.formula.tails is None:
            raise OptionError(f"family={self.family!r} cannot be censored.")

    def _values(self, source: DataSource) -> pd.Series:
        if self._as_labels and not source.holds_labels(self.name):
            return pd.Series(as_factor(source[self.name]).as_ordered())
        if not self._encoder:
            return source[self.name]
        (piece,) = self._encoder.pieces(source)
        if piece.matrix.shape[1] != 1:
            raise ModelError(f"The outcome {self.name} must be one number for each row.")
        return pd.Series(piece.matrix[:, 0], copy=False)

    def data(self, source: DataSource, is_new: bool) -> dict[str, Any]:
        """The model's arguments. New data need no outcome, and then no weights or censoring either."""
        weights, _, censored, _ = self._columns
        found: dict[str, Any] = {"y": None, "weights": None, "trials": self.trials_in(source), "censoring": {}}
        if is_new and any(map(source.lacks, self.sources)):
            unknown = self.classes and pd.Categorical([None] * source.rows, self.classes, self.is_ordered)
            return found | {"y": unknown, "censoring": {"right": False} if censored else {}}
        for name in filter(None, (weights, censored) if is_new else ()):
            if name not in source.names:
                raise DataError(f"The new data have the outcome but no {name!r}. Add it, or drop the outcome.")
        source.require_complete(self.all_columns)
        found["weights"] = weights and checked_column(source, weights, constraints.nonnegative, "weights")
        found["censoring"] = _flags(source, censored) if censored else {}
        values = self._values(source)
        return found | {"y": self._as_classes(values) if self.classes else self._as_numbers(values, source, found)}

    def trials_in(self, source: DataSource) -> np.ndarray | None:
        return checked_column(source, self.trials, constraints.nonnegative_integer, "trials") if self.trials else None

    def _as_classes(self, values: pd.Series) -> pd.Categorical:
        classes = self.classes or []
        factor = with_levels(as_factor(values), classes)
        if unseen := factor.categories.tolist()[len(classes) :]:
            raise DataError(f"The outcome {self.name!r} has {listing(map(repr, unseen))}, which the fitted data lack.")
        return factor.as_ordered() if self.is_ordered else factor

    def _as_numbers(self, values: pd.Series, source: DataSource, found: dict[str, Any]) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise DataError(
                f"The outcome {self.name!r} is not numbers (it has {_first_odd(values)}), so it does not suit "
                f"family={self.family!r}. Convert it, or use 'bernoulli', 'ordered' or 'categorical' for labels."
            )
        y = values.to_numpy(int if values.dtype == bool else None)
        support = self.support if found["trials"] is None else constraints.integer_interval(0, found["trials"])
        is_excused = (y == 0) & (self.zeros is not None or found["censoring"].get("right", False))
        if (is_bad := ~_within(y, support) & ~is_excused).any():
            can_hurdle = f"hurdle_{self.family}" in _FAMILIES and not y[is_bad].any()
            is_rate = support is constraints.nonnegative_integer and bool(np.all(y[is_bad] > 0))
            exposure = self._columns.weights or "exposure"
            raise DataError(
                f"family={self.family!r} needs outcomes that are {_wording(support)}, but {self.name!r} is not in "
                f"{is_bad.sum():,} of {len(y):,} rows: it is {_first(values, is_bad)} at row {source.row(is_bad)}."
                + f" For zeros, use family='hurdle_{self.family}'." * can_hurdle
                + f" For a rate, give the count as the outcome, and add offset(log({exposure})) to the terms." * is_rate
            )
        return y

    @property
    def support(self) -> constraints.Constraint:
        """Real numbers, for a family whose support depends on its arguments."""
        return constraints.real if constraints.is_dependent(self.glm.support) else self.glm.support

    @property
    def link(self) -> str | None:
        return next(iter(self.glm.links), None)

    @property
    def own_link(self) -> str | None:
        """The family's, whichever it has been given."""
        return link.own if (link := self.glm.formula.link) else self.link

    def require_link(self, link: str | None) -> None:
        """`glm` becomes the family with that link."""
        if link is None:
            return
        require_link(f"family={self.family!r}", self.glm.links, link)
        if link != self.link:  # so a fit with the family's own link is known as it always was
            self.glm, self.identity = self.glm.with_link(link), f"{self.identity} and link={link!r}"


def checked_column(source: DataSource, name: str, constraint: constraints.Constraint, option: str) -> np.ndarray:
    source.require_complete([name])
    values = source[name]
    is_bad = np.ones(1) if values.dtype.kind not in "biuf" else ~_within(values.to_numpy(float), constraint)
    if is_bad.any():
        raise DataError(
            f"{option} must be {_wording(constraint)}, but the column {name!r} has {_first(values, is_bad)} at row "
            f"{source.row(is_bad)}."
        )
    return values.to_numpy()


def _family(family: object) -> tuple[Any, Any]:
    if isinstance(family, type) and issubclass(family, dist.GLM):
        return family, None
    if not isinstance(family, str) or family not in _FAMILIES:
        hint = f" Did you mean {_IN_R[str(family)]!r}?" if str(family) in _IN_R else suggest(family, _FAMILIES)
        raise OptionError(f"family must be a GLM class or one of {listing(_FAMILIES, 30)}, but is {family!r}.{hint}")
    return _FAMILIES[family]


def _flags(source: DataSource, name: str) -> dict[str, np.ndarray]:
    """By side, for the sides on which some row is censored."""
    values = source[name]
    sides = {"left": ["left"], "right": ["right", True]}
    if (is_bad := ~values.astype(object).isin(["left", "right", "none", True, False])).any():
        raise DataError(
            f"censored must hold booleans (true is right-censored), or 'left', 'right' and 'none', but the column "
            f"{name!r} has {_first(values, is_bad)} at row {source.row(is_bad)}."
        )
    flags = {side: values.astype(object).isin(marks).to_numpy() for side, marks in sides.items()}
    return {side: flagged for side, flagged in flags.items() if flagged.any()}


def _within(values: np.ndarray, constraint: constraints.Constraint) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.isfinite(values) & np.asarray(constraint(values))


def _first(values: pd.Series, is_bad: np.ndarray | pd.Series) -> str:
    return repr(values.iloc[[np.argmax(is_bad)]].tolist()[0])


def _first_odd(values: pd.Series) -> str:
    return _first(values, pd.to_numeric(values.astype(object), errors="coerce").isna())


def _wording(constraint: constraints.Constraint) -> str:
    if isinstance(constraint, constraints.integer_interval):
        return "whole numbers from 0 to trials"
    if isinstance(constraint, constraints.open_interval):
        return f"strictly between {constraint.lower_bound:g} and {constraint.upper_bound:g}"
    known = [
        (constraints.boolean, "0 or 1"),
        (constraints.real, "finite"),
        (constraints.positive, "above 0"),
        (constraints.nonnegative, "0 or more"),
        (constraints.nonnegative_integer, "whole numbers from 0"),
    ]
    return next((words for one, words in known if one is constraint), f"in {constraint!r}")
