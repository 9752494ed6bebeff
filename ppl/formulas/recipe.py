"""A whole regression: what it has learnt from the fitted data, and the model function that it stands for."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to, constraints

from ppl import distributions as dist
from ppl.errors import DataError, ModelError
from ppl.formulas.coefficients import WIDTH, Scale
from ppl.formulas.columns import DataSource, as_factor, crossed, with_levels
from ppl.formulas.design import Encoded, Inputs, ModelMatrices, Orthogonalised, column_names, inputs_of
from ppl.formulas.effects import Effects
from ppl.formulas.level import Level
from ppl.formulas.outcome import Outcome, OutcomeColumns
from ppl.formulas.parameters import Parameter, Parameters, described
from ppl.formulas.predictor import Linear, Predictor
from ppl.formulas.syntax import Reader, Side, halves
from ppl.messages.wording import listing, suggest
from ppl.modelling.statements import observe

_MEAN = "mean"  # the predictor of the first formula
_CENSORING = {"right": dist.RightCensoredDistribution, "left": dist.LeftCensoredDistribution}


class Recipe:
    __name__ = "regression"

    def learn(
        self,
        formulas: list[str],
        data: object,
        family: object,
        link: str | None,
        priors: Mapping[str, object] | None,
        columns: OutcomeColumns,
    ) -> dict[str, Any]:
        """Returns the model's arguments."""
        source, sites = DataSource(data), Parameters(priors)
        reader, self._formulas, self._rows = Reader(source), formulas, source.rows
        self._outcome = outcome = Outcome(halves(formulas[0])[0], family, columns, reader, source)
        outcome.require_link(link)
        sides = self._sides(reader)
        self._by = {":".join(group.by): group.by for side in sides.values() for group in side.groups}
        self._needs = reader.aliases.columns_in(
            [[*s.fixed, *s.offsets, [g.slopes for g in s.groups]] for s in sides.values()]
        )
        self._needs += [name for by in self._by.values() for name in by]
        source.require_complete([*outcome.all_columns, *self._needs])
        if outcome.name in self._needs:
            raise ModelError(f"The outcome {outcome.name!r} is among its own predictors. Take it out of the terms.")
        outcome.learn(reader, source)
        arguments = outcome.data(source, is_new=False)
        factors = {column: as_factor(source[column]) for by in self._by.values() for column in by}
        groups = {name: crossed([factors[column] for column in by]) for name, by in self._by.items()}
        self._labels = {column: factor.cat.categories.tolist() for column, factor in factors.items()}
        self._levels = {name: group.cat.categories.tolist() for name, group in groups.items()}
        self._designs = {name: ModelMatrices(side, reader.aliases, source) for name, side in sides.items()}
        encoded = {name: design.encoded(source) for name, design in self._designs.items()}
        weights = arguments["weights"] if np.any(arguments["weights"]) else None
        bases = {name: one.orthogonalised(encoded[name], source.rows, weights) for name, one in self._designs.items()}
        self._require_estimable(source)
        self._name_sites(
            sites,
            bases,
            Level(outcome, arguments["y"], arguments["trials"], weights),
            {name: one.offset for name, one in encoded.items()},
        )
        sites.require_all_used()
        self._parameters = sites.listed
        return arguments | {"groups": groups, "inputs": self._inputs(encoded, source)}

    def arguments(self, data: object) -> dict[str, Any]:
        """For new data."""
        source = DataSource(data)
        self._require_columns(source)
        source.require_complete(self._needs)
        factors = {column: with_levels(as_factor(source[column]), known) for column, known in self._labels.items()}
        groups = {name: crossed([factors[column] for column in by]) for name, by in self._by.items()}
        groups = {name: with_levels(group, self._levels[name]) for name, group in groups.items()}
        encoded = {name: design.encoded(source) for name, design in self._designs.items()}
        return self._outcome.data(source, is_new=True) | {"groups": groups, "inputs": self._inputs(encoded, source)}

    def _require_columns(self, source: DataSource) -> None:
        """A column that has a part of its own in the model is no misspelling of another."""
        spare = [name for name in source.names if name not in (*self._needs, *self._outcome.all_columns)]
        for name in filter(None, (*self._needs, self._outcome.trials)):
            if name not in source.names:
                advice = " For a typical group, give it any label, and fix its r_ site at 0." * (name in self._labels)
                raise DataError(f"The new data have no column {name!r}.{suggest(name, spare)}{advice}")

    def _inputs(self, encoded: dict[str, Encoded], source: DataSource) -> dict[str, Inputs]:
        may_index = not self._outcome.is_categorical  # whose alpha has one entry per class, and none per row
        return {name: inputs_of(one, source.rows, may_index) for name, one in encoded.items()}

    def _sides(self, reader: Reader) -> dict[str, Side]:
        outcome, texts = self._outcome, {_MEAN: halves(self._formulas[0])[1]}
        others = [*outcome.arguments, *["zero"] * bool(outcome.zeros)]
        for name, text in map(halves, self._formulas[1:]):
            if name not in others or name in texts:
                raise ModelError(
                    f"There is a further formula for {name!r}, but family={outcome.family!r} takes "
                    + (f"one each for {listing(others)}." if others else "none.")
                )
            texts[name] = text
        texts |= {"zero": texts.get("zero", "1")} if outcome.zeros else {}
        return {name: reader.side(text, outcome.all_columns) for name, text in texts.items()}

    def _require_estimable(self, source: DataSource) -> None:
        for name, levels in self._levels.items():
            if len(levels) < 2:
                raise DataError(f"The group {name} has only one level, {levels[0]!r}. Take it out of the formula.")
        design, has_noise = self._designs[_MEAN], self._outcome.family == "normal" and "sigma" not in self._designs
        if has_noise and not any(design.fixed.is_smooth) and len(column_names(design.fixed)) == source.rows > 1:
            raise ModelError(
                "The formula has as many columns as the data have rows, which leaves nothing for sigma. Take out "
                f"a term: it has {listing(design.fixed.names)}."
            )
        for (by, _), slopes in zip(design.groups, design.slopes, strict=True):
            if has_noise and slopes.has_intercept and len(self._levels[":".join(by)]) == source.rows:
                raise ModelError(f"Each row is its own level of {':'.join(by)}, so it is redundant beside sigma.")
        if self._outcome.is_ordered and not design.fixed.has_intercept:
            raise ModelError("The cuts of an ordered outcome are its intercepts. Take the 0 or -1 out of the formula.")

    def _name_sites(
        self,
        sites: Parameters,
        bases: dict[str, list[Orthogonalised]],
        level: Level,
        offsets: dict[str, np.ndarray | float],
    ) -> None:
        outcome, classes = self._outcome, self._outcome.classes or []
        own = [name for name in outcome.arguments if name not in self._designs] + ["cuts"] * outcome.is_ordered
        names = {name: sites.claim(name) for name in own}  # first, so that a column called sigma gives way
        self._site = sites.claim(outcome.name, f"{outcome.name}_outcome")

        def predictor(name: str, prefix: str, scale: Scale) -> Predictor:
            takes_intercept = not (outcome.is_ordered and name == _MEAN)
            return Predictor(self._designs[name], bases[name], scale, sites, prefix, takes_intercept)

        prefixes = [f"{label}_" for label in classes[1:]] if outcome.is_categorical else [""]
        scales = zip(prefixes, level.of_means(offsets[_MEAN]), strict=True)
        self._means = [predictor(_MEAN, prefix, scale) for prefix, scale in scales]
        self._others, self._constants, scale = {}, {}, self._means[0].scale
        for name in [name for name in self._designs if name != _MEAN]:
            self._others[name] = predictor(name, f"{name}_", level.of_argument(name, scale.spread, offsets[name]))
        for name, site in names.items():
            if name == "cuts":
                labels = [f"{low}|{high}" for low, high in pairwise(classes)]
                prior = dist.Ordered(dist.Normal(-scale.centre, WIDTH * level.spread_of_cuts()), len(labels))
                self._constants[name] = sites.add(site, prior, {sites.claim("cut"): labels})
            else:
                self._constants[name] = sites.add(site, _default_prior(name, outcome.arguments[name], scale), {})

    @property
    def effects(self) -> list[Effects]:
        return [effects for predictor in (*self._means, *self._others.values()) for effects in predictor.effects]

    @property
    def coefficients(self) -> list[str]:
        """The sites of the first formula's."""
        return [name for predictor in self._means for name in predictor.coefficients.names]

    @property
    def class_values(self) -> dict[str, list[float]]:
        return {self._site: self._outcome.codes} if self._outcome.codes else {}

    @property
    def cuts(self) -> Parameter | None:
        return self._constants.get("cuts")

    @property
    def dims(self) -> dict[str, list[str]]:
        """Of the coefficients, scales and correlations."""
        return {dim: labels for parameter in self._parameters for dim, labels in parameter.dims.items()}

    @property
    def unestimable(self) -> list[str]:
        gaps = [
            (f"the level {listing(map(repr, levels))} of {name}", "its coefficient")
            for design in self._designs.values()
            for name, levels in zip(design.fixed.names, design.fixed.empty_levels, strict=True)
            if levels
        ]
        if empty := self._outcome.empty_classes:
            pairs = pairwise(self._outcome.classes or [] if self._outcome.is_ordered else [])
            cuts = [f"cuts[{low}|{high}]" for low, high in pairs if low in empty or high in empty]
            gaps.append((f"the class {listing(map(repr, empty))}", listing(cuts) or "the intercept"))
        return [
            f"No row has {level}, so the data give no estimate of {what}. Leave it out, or use ppl.sample, where the "
            "prior stands in."
            for level, what in gaps
        ]

    @property
    def learnt(self) -> list[Any]:
        encoders = [encoder for _, design in sorted(self._designs.items()) for encoder in design.encoders]
        classes = list(map(str, self._outcome.classes or []))
        return [self._outcome.identity, classes, *(encoder.learnt for encoder in encoders)]

    def describe(self, rows: int, censoring: dict[str, np.ndarray], given: set[str]) -> list[str]:
        """`given` are the sites that are fixed or conditioned."""
        outcome, classes = self._outcome, list(map(repr, self._outcome.classes or []))
        facts = [f"{outcome.family}, {rows:,} rows"]
        if classes:
            role = "success is" if outcome.family == "bernoulli" else "the baseline is"
            facts += [" < ".join(classes) if outcome.is_ordered else f"{role} {classes[outcome.family == 'bernoulli']}"]
        if outcome.is_censored and all(map(np.ndim, censoring.values())):
            counts = {f"{side}-censored": int(flags.sum()) for side, flags in censoring.items()} or {"censored": 0}
            facts += [
                ", ".join(f"{n:,} {kind}" for kind, n in {"events": rows - sum(counts.values()), **counts}.items())
            ]
        facts += [f"{name} has {len(levels):,} levels" for name, levels in self._levels.items()]
        texts = {parameter.name: described(parameter.prior) for parameter in self._parameters}
        for predictor in (*self._means, *self._others.values()):
            texts |= predictor.coefficients.descriptions()
        for effects in self.effects:
            texts |= effects.descriptions(given)
        if (cuts := self.cuts) and cuts.is_default:
            centre, width = described(cuts.prior.base.loc), described(cuts.prior.base.scale)
            texts[cuts.name] = f"Ordered(Normal({centre}{self._means[0].coefficients.shift()}, {width}))"
        lines = [*(f"{name} ~ {text}" for name, text in texts.items()), *map(str, self.effects)]
        lines += ["Each c holds constants that centre the columns, or make them orthogonal."] * ("+ c·" in str(lines))
        return [*self._formulas, "; ".join(facts), *(f"  {line}" for line in lines)]

    def __call__(
        self,
        y: np.ndarray | None,
        weights: np.ndarray | None,
        trials: np.ndarray | None,
        censoring: dict[str, np.ndarray],
        groups: dict[str, pd.Series],
        inputs: dict[str, Inputs],
    ) -> Any:
        outcome = self._outcome
        means = [predictor(inputs[_MEAN], groups) for predictor in self._means]
        others = {name: predictor(inputs[name], groups).total() for name, predictor in self._others.items()}
        zero = others.pop("zero") if outcome.zeros else None
        others = {name: biject_to(outcome.arguments[name])(eta) for name, eta in others.items()}
        others |= {name: _moved(one, means[0].at_means).value() for name, one in self._constants.items()}
        others |= {} if trials is None else {"trials": trials}
        x, alpha, beta, _ = _by_class(means) if outcome.is_categorical else means[0]
        likelihood = (
            outcome.glm(x, beta, offset=alpha, **others)
            if outcome.is_ordered
            else outcome.glm(x, alpha, beta, **others)
        )
        likelihood = outcome.zeros(likelihood, zero) if outcome.zeros else likelihood
        for side, flags in censoring.items():
            likelihood = _CENSORING[side](likelihood, flags)
        return observe(self._site, likelihood, y, weights=weights)


def _moved(parameter: Parameter, at_means: ArrayLike) -> Parameter:
    """The default prior of the cuts is for centred columns, as an intercept's is."""
    if not (parameter.is_default and isinstance(prior := parameter.prior, dist.Ordered)):
        return parameter
    base = dist.Normal(prior.base.loc + at_means, prior.base.scale)
    return parameter._replace(prior=dist.Ordered(base, prior.event_shape[0]))


def _by_class(means: list[Linear]) -> Linear:
    """The first class is the baseline. With effects by row, the classes' predictors themselves serve as x."""
    if np.ndim(means[0].alpha):
        return Linear(jnp.stack([mean.total() for mean in means], 1), 0.0, np.eye(len(means), len(means) + 1, 1))
    alphas, betas = [0.0, *(mean.alpha for mean in means)], [0 * means[0].beta, *(mean.beta for mean in means)]
    return Linear(means[0].x, jnp.stack(alphas), jnp.stack(betas, 1))


def _default_prior(name: str, constraint: constraints.Constraint, scale: Scale) -> Distribution:
    if constraint is not constraints.positive:
        return dist.TransformedDistribution(dist.Normal(0.0, 2.5), biject_to(constraint))
    if name in ("sigma", "scale"):
        return dist.Exponential(1 / scale.spread)
    return dist.Gamma(2.0, 0.1) if name == "df" else dist.LogNormal(1.0, 2.0)
