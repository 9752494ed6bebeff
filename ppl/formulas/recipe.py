"""A whole regression: what it has learnt from the fitted data, and the model function that it stands for."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to, constraints

from ppl import distributions as dist
from ppl.data.array import Array
from ppl.errors import DataError, ModelError, OptionError
from ppl.formulas.coefficients import WIDTH, Scale
from ppl.formulas.columns import DataSource, as_factor, crossed, with_levels
from ppl.formulas.curve import Curve
from ppl.formulas.design import Encoded, Inputs, KnownErrors, ModelMatrices, Orthogonalised, column_names, inputs_of
from ppl.formulas.effects import Effects
from ppl.formulas.encoding import Encoder
from ppl.formulas.family import OutcomeFamily
from ppl.formulas.latent.base import Sites
from ppl.formulas.latent.kinds import latent_terms
from ppl.formulas.latent.matrices import Matrices
from ppl.formulas.latent.residuals import SerialResiduals
from ppl.formulas.level import OutcomeScale
from ppl.formulas.outcome import Outcome, OutcomeColumns
from ppl.formulas.parameters import Parameter, Parameters, described
from ppl.formulas.predictor import Linear, Predictor
from ppl.formulas.syntax import FormulaReader, Side, halves
from ppl.messages.wording import listing, suggest
from ppl.modelling.outline import Outline, Role
from ppl.modelling.statements import observe

MEAN = "mean"  # the predictor of the first formula
_CENSORING = {"right": dist.RightCensoredDistribution, "left": dist.LeftCensoredDistribution}


class Recipe:
    __name__ = "regression"
    # Of a nonlinear formula: its expression, and the parts of that which are data.
    curve: Curve | None = None
    covariates: Sequence[Encoder] = ()

    def learn(
        self,
        formulas: list[str],
        source: DataSource,
        family: object,
        link: str | None,
        priors: Mapping[str, object] | None,
        columns: OutcomeColumns,
        matrices: Matrices,
        residuals: str | None,
    ) -> dict[str, object]:
        """Returns the model's arguments."""
        sites = Parameters(priors)
        reader, self._formulas, self._rows = FormulaReader(source), formulas, source.rows
        self.outcome = outcome = Outcome(halves(formulas[0])[0], family, columns, reader, source)
        outcome.require_link(link)
        sides = self._sides(reader, source)
        self._by = {":".join(group.by): group.by for side in sides.values() for group in side.groups}
        self.needs = reader.aliases.columns_in(
            [[*s.fixed, *s.offsets, [g.slopes for g in s.groups]] for s in sides.values()]
        )
        self.needs += [name for by in self._by.values() for name in by]
        self.needs += [name for encoder in self.covariates for name in encoder.columns]
        self.needs += [name for side in sides.values() for call in side.latent for name in (*call.columns, *call.by)]
        source.require_complete([*outcome.all_columns, *self.needs])
        if outcome.name in self.needs:
            raise ModelError(f"The outcome {outcome.name!r} is among its own predictors. Take it out of the terms.")
        outcome.learn(reader, source)
        arguments = outcome.data(source, is_new=False)
        factors = {column: as_factor(source[column]) for by in self._by.values() for column in by}
        groups = {name: crossed([factors[column] for column in by]) for name, by in self._by.items()}
        self.labels = {column: factor.categories.tolist() for column, factor in factors.items()}
        self._levels = {name: group.categories.tolist() for name, group in groups.items()}
        latent = {
            name: [term for call in side.latent for term in latent_terms(call, source, matrices)]
            for name, side in sides.items()
        }
        matrices.require_all_used()
        self._designs = {
            name: ModelMatrices(side, reader.aliases, source, latent[name]) for name, side in sides.items()
        }
        self._designs |= {"sigma": KnownErrors(outcome.se, reader.aliases, source)} if outcome.se else {}
        weights = arguments["weights"] if np.any(arguments["weights"]) else None
        encoded = {name: design.learn(source, weights) for name, design in self._designs.items()}
        bases = {name: one.orthogonalised(encoded[name], source.rows, weights) for name, one in self._designs.items()}
        self._require_estimable(source)
        for name, design in self._designs.items():
            design.require_own_trends(encoded[name])
        self._name_sites(
            sites,
            bases,
            OutcomeScale(outcome, arguments["y"], arguments["trials"], weights),
            {name: one.offset for name, one in encoded.items()},
        )
        self.residuals = None if residuals is None else SerialResiduals(reader.residuals(residuals), source, sites)
        if self.residuals and (outcome.glm is not dist.NormalGLM or outcome.zeros or any(columns)):
            raise OptionError(
                "residuals is for family='normal' with its own link, and with no weights, censoring or se. Add "
                f"{self.residuals.call} to the formula as a term."
            )
        sites.require_all_used()
        self.parameters = sites.listed
        own = {"groups": self._as_columns(groups), "inputs": self._inputs(encoded, source)}
        return arguments | own | self._series(source)

    def _as_columns(self, groups: dict[str, pd.Categorical]) -> dict[str, pd.Series]:
        """A fit records their names, which one that crosses several columns lacks."""
        return {key: pd.Series(groups[key], name=None if by[1:] else key, copy=False) for key, by in self._by.items()}

    def _series(self, source: DataSource) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {"series": self.residuals.series(source)} if self.residuals else {}

    def arguments(self, source: DataSource) -> dict[str, object]:
        """For new data."""
        of_outcome = filter(None, [self.outcome.trials, self.outcome.se])
        advice = "For a typical group, give it any label, and fix its r_ site at 0."
        self.require_columns(
            source, [*self.needs, *of_outcome, *(self.residuals.columns if self.residuals else ())], advice
        )
        groups, encoded = self.groups(source), {name: design.encoded(source) for name, design in self._designs.items()}
        own = {"groups": groups, "inputs": self._inputs(encoded, source)}
        return self.outcome.data(source, is_new=True) | own | self._series(source)

    def groups(self, source: DataSource) -> dict[str, pd.Series]:
        """New levels come after the fitted ones."""
        factors = {column: with_levels(as_factor(source[column]), known) for column, known in self.labels.items()}
        groups = {name: crossed([factors[column] for column in by]) for name, by in self._by.items()}
        return self._as_columns({name: with_levels(group, self._levels[name]) for name, group in groups.items()})

    def require_columns(self, source: DataSource, names: list[str], for_groups: str) -> None:
        """A column that has a part of its own in the model is no misspelling of another."""
        spare = [name for name in source.names if name not in (*self.needs, *self.outcome.all_columns)]
        for name in names:
            if name not in source.names:
                advice = f" {for_groups}" * (name in self.labels)
                raise DataError(f"The new data have no column {name!r}.{suggest(name, spare)}{advice}")
        source.require_complete(names)

    def covariates_in(self, source: DataSource) -> tuple[np.ndarray, ...]:
        matrices = [np.asarray(encoder.pieces(source)[0].matrix) for encoder in self.covariates]
        for encoder, matrix in zip(self.covariates, matrices, strict=True):
            if matrix.shape[1] != 1:
                raise ModelError(
                    f"The formula's {encoder.names[0][2:-1]} has several columns. Put it in a parameter's own formula."
                )
        return tuple(matrix[:, 0] for matrix in matrices)

    def _inputs(self, encoded: dict[str, Encoded], source: DataSource) -> dict[str, Inputs]:
        may_index = not self.outcome.is_categorical  # whose alpha has one entry per class, and none per row
        return {name: inputs_of(one, source.rows, may_index) for name, one in encoded.items()}

    @property
    def _arguments(self) -> list[str]:
        """Those of the family that may have a formula."""
        return [*self.outcome.arguments, *["zero"] * bool(self.outcome.zeros)]

    @property
    def _of_mean(self) -> Sequence[str]:
        return self.curve.parameters if self.curve else [MEAN]

    def _texts(self, reader: FormulaReader, source: DataSource) -> tuple[dict[str, str], list[tuple[str, str]]]:
        """The right sides, by name: those that make the mean, and the further ones."""
        return {MEAN: halves(self._formulas[0])[1]}, list(map(halves, self._formulas[1:]))

    def _sides(self, reader: FormulaReader, source: DataSource) -> dict[str, Side]:
        outcome, others, (texts, further) = self.outcome, self._arguments, self._texts(reader, source)
        for name, text in further:
            if name == "sigma" and outcome.se:
                raise ModelError("se takes the place of sigma, so leave out sigma's formula, or se.")
            if name not in others or name in texts:
                raise ModelError(
                    f"There is a further formula for {name!r}, but family={outcome.family!r} takes "
                    + (f"one each for {listing(others)}." if others else "none.")
                    + " For the parameters of a curve, pass nonlinear=True." * (name not in others)
                )
            texts[name] = text
        texts |= {"zero": texts.get("zero", "1")} if outcome.zeros else {}
        return {name: reader.side(text, outcome.all_columns) for name, text in texts.items()}

    def _require_estimable(self, source: DataSource) -> None:
        for name, levels in self._levels.items():
            if len(levels) < 2:
                raise DataError(f"The group {name} has only one level, {levels[0]!r}. Take it out of the formula.")
        if self.curve:
            return
        design, has_noise = self._designs[MEAN], self.outcome.family == "normal" and "sigma" not in self._designs
        if has_noise and not any(design.fixed.is_smooth) and len(column_names(design.fixed)) == source.rows > 1:
            raise ModelError(
                "The formula has as many columns as the data have rows, which leaves nothing for sigma. Take out "
                f"a term: it has {listing(design.fixed.names)}."
            )
        for (by, _), slopes in zip(design.groups, design.slopes, strict=True):
            if has_noise and slopes.has_intercept and len(self._levels[":".join(by)]) == source.rows:
                raise ModelError(f"Each row is its own level of {':'.join(by)}, so it is redundant beside sigma.")
        if self.outcome.is_ordered and not design.fixed.has_intercept:
            raise ModelError("The cuts of an ordered outcome are its intercepts. Take the 0 or -1 out of the formula.")

    def _name_sites(
        self,
        sites: Parameters,
        bases: dict[str, list[Orthogonalised]],
        level: OutcomeScale,
        offsets: dict[str, np.ndarray | float],
    ) -> None:
        outcome, classes = self.outcome, self.outcome.classes or []
        own = [name for name in outcome.arguments if name not in self._designs] + ["cuts"] * outcome.is_ordered
        names = {name: sites.claim(name) for name in own}  # first, so that a column called sigma gives way
        self.site = sites.claim(outcome.name, f"{outcome.name}_outcome")
        self.means, scale = self._name_means(sites, bases, level.of_means(0.0 if self.curve else offsets[MEAN]))
        self.others, self.constants = {}, {}
        for name in [name for name in self._designs if name not in self._of_mean]:
            expected = level.of_argument(name, scale.spread, offsets[name])
            self.others[name] = Predictor(self._designs[name], bases[name], expected, sites, f"{name}_", True)
        noise = Scale(spread=level.noise(scale.spread))
        for name, site in names.items():
            if name == "cuts":
                labels = [f"{low}|{high}" for low, high in pairwise(classes)]
                prior = dist.Ordered(dist.Normal(-scale.centre, WIDTH * level.spread_of_cuts()), len(labels))
                self.constants[name] = sites.add(site, prior, {sites.claim("cut"): labels})
            else:
                self.constants[name] = sites.add(site, _default_prior(name, outcome.arguments[name], noise), {})

    def _name_means(
        self, sites: Parameters, bases: dict[str, list[Orthogonalised]], scales: list[Scale]
    ) -> tuple[list[Predictor], Scale]:
        """And where the family's own predictor is expected to lie."""
        outcome = self.outcome
        prefixes = [f"{label}_" for label in (outcome.classes or [])[1:]] if outcome.is_categorical else [""]
        if outcome.is_categorical:
            sites.share_slopes(prefixes)
        means = [
            Predictor(self._designs[MEAN], bases[MEAN], scale, sites, prefix, not outcome.is_ordered)
            for prefix, scale in zip(prefixes, scales, strict=True)
        ]
        return means, means[0].scale

    @property
    def predictors(self) -> list[Predictor]:
        return [*self.means, *self.others.values()]

    @property
    def by_formula(self) -> Mapping[str, list[Predictor]]:
        """By the name that starts their sites, which the first formula's do not have."""
        return {"": self.means} | {name: [one] for name, one in self.others.items()}

    @property
    def effects(self) -> list[Effects]:
        return [effects for predictor in self.predictors for effects in predictor.effects]

    @property
    def latent(self) -> list[Sites]:
        return [term for predictor in self.predictors for term in predictor.latent]

    @property
    def integrated(self) -> list[str]:
        return [one.name for one in self.effects] + [name for term in self.latent for name in term.effects]

    @property
    def sites(self) -> list[str]:
        """Of all the parameters."""
        return [one.name for one in self.parameters] + self.integrated

    @property
    def coefficients(self) -> list[str]:
        """The sites of the first formula's."""
        trends = [name for predictor in self.means for term in predictor.latent for name in term.coefficients]
        return [name for predictor in self.means for name in predictor.coefficients.names] + trends

    @property
    def cuts(self) -> Parameter | None:
        return self.constants.get("cuts")

    @property
    def dims(self) -> dict[str, list[str]]:
        """Of the coefficients, scales and correlations."""
        return {dim: labels for parameter in self.parameters for dim, labels in parameter.dims.items()}

    @property
    def unestimable(self) -> list[str]:
        gaps = [
            (f"the level {listing(map(repr, levels))} of {name}", "its coefficient")
            for design in self._designs.values()
            for name, levels in zip(design.fixed.names, design.fixed.empty_levels, strict=True)
            if levels
        ]
        if empty := self.outcome.empty_classes:
            pairs = pairwise(self.outcome.classes or [] if self.outcome.is_ordered else [])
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
        classes = list(map(str, self.outcome.classes or []))
        learnt = [encoder.learnt for encoder in (*encoders, *self.covariates)]
        learnt += [one.term.learnt for one in self.latent]
        learnt += [[str(self.residuals.call), self.residuals.clock.step]] if self.residuals else []
        return [self.outcome.identity, classes, *learnt, *([self.curve.text] if self.curve else [])]

    @property
    def family(self) -> OutcomeFamily:
        sizes = tuple((name, math.prod(one.shape)) for name, one in self.constants.items())
        outcome, means = self.outcome, 1 if self.curve else len(self.means)
        return OutcomeFamily(outcome.glm, outcome.zeros, means, tuple(self.others), sizes, bool(outcome.trials))

    def facts(self, rows: int, weights: np.ndarray | None, censoring: dict[str, np.ndarray]) -> list[str]:
        outcome, classes = self.outcome, list(map(repr, self.outcome.classes or []))
        facts = [", ".join([outcome.family, *[f"{outcome.link} link"] * bool(outcome.link), f"{rows:,} rows"])]
        counts = np.ones(rows) if weights is None else np.asarray(weights)
        facts[0] += f", whose weights sum to {counts.sum():,.10g}" * (weights is not None)
        if classes:
            role = "success is" if outcome.family == "bernoulli" else "the baseline is"
            facts += [" < ".join(classes) if outcome.is_ordered else f"{role} {classes[outcome.family == 'bernoulli']}"]
        if outcome.is_censored and all(map(np.ndim, censoring.values())):
            kinds = {f"{side}-censored": counts @ np.asarray(flags) for side, flags in censoring.items()}
            kinds = {"events": counts.sum() - sum(kinds.values()), **(kinds or {"censored": 0})}
            facts += [", ".join(f"{n:,.10g} {kind}" for kind, n in kinds.items())]
        facts += [f"{name} has {len(levels):,} levels" for name, levels in self._levels.items()]
        facts += [term.fact for design in self._designs.values() for term in design.latent if term.fact]
        facts += [self.residuals.fact] if self.residuals else [f"sigma is {outcome.se}"] * bool(outcome.se)
        gaps = [name for design in self._designs.values() for name in design.with_empty_cells]
        empty = f"Some cells of {listing(gaps)} are empty, so it has fewer coefficients, and their means are undefined."
        return [*self._formulas, "; ".join(facts), *[empty] * bool(gaps)]

    def outline(self, lines: list[str], rows: int, prefix: str) -> Outline:
        roles: dict[str, Role] = {one.name: "family" for one in self.constants.values()}
        roles |= {self.residuals.correlation.name: "family"} if self.residuals else {}
        roles |= {one.name: "scale" for effects in self.effects for one in (effects.sd, effects.cor) if one}
        roles |= {effects.name: "effect" for effects in self.effects}
        smooths, penalties = {}, {}
        for predictor in self.predictors:
            roles |= predictor.roles
            for line, (effects, own) in predictor.smooths.items():
                smooths[prefix + line] = prefix + effects.name, prefix + effects.sd.name
                penalties[prefix + line] = own
        counts: dict[str, float] = {"rows": rows} | {
            f"levels of {name}": len(own) for name, own in self._levels.items()
        }
        roles = {prefix + name: role for name, role in roles.items()}
        shares = [prefix + name for term in self.latent for name in term.shares]
        return Outline(lines=lines, counts=counts, roles=roles, smooths=smooths, penalties=penalties, shares=shares)

    def priors(self, given: set[str]) -> list[str]:
        """`given` are the sites that are fixed or conditioned."""
        texts = {parameter.name: described(parameter.prior) for parameter in self.parameters}
        for predictor in self.predictors:
            texts |= predictor.coefficients.descriptions()
        for effects in self.effects:
            texts |= effects.descriptions(given)
        if (cuts := self.cuts) and cuts.is_default:
            centre, width = described(cuts.prior.base.loc), described(cuts.prior.base.scale)
            shift = " + the curve's mean" if self.curve else self.means[0].coefficients.shift()
            texts[cuts.name] = f"Ordered(Normal({centre}{shift}, {width}))"
        lines = [*(f"{name} ~ {text}" for name, text in texts.items()), *map(str, self.effects)]
        lines += [line for term in self.latent for line in term.descriptions]
        lines += ["Each c holds constants that centre the columns, or make them orthogonal."] * ("+ c·" in str(lines))
        return [f"  {line}" for line in lines]

    def __call__(
        self,
        y: np.ndarray | None,
        weights: np.ndarray | None,
        trials: np.ndarray | None,
        censoring: dict[str, np.ndarray],
        groups: dict[str, pd.Series],
        inputs: dict[str, Inputs],
        series: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Array:
        means, state_structure = self._means(inputs, groups)
        etas = {name: predictor(inputs[name], groups).total() for name, predictor in self.others.items()}
        constants = {name: _moved(one, means[0].at_means).value() for name, one in self.constants.items()}
        likelihood = self.family.likelihood(means, etas, constants | ({} if trials is None else {"trials": trials}))
        if self.residuals and series:
            likelihood = self.residuals.likelihood(likelihood, series)
        for side, flags in censoring.items():
            likelihood = _CENSORING[side](likelihood, flags)
        outcome = observe(self.site, likelihood, y, weights=weights)
        state_structure()
        return outcome

    def _means(
        self, inputs: dict[str, Inputs], groups: dict[str, pd.Series]
    ) -> tuple[list[Linear], Callable[[], None]]:
        """And what to do once the outcome has been observed."""
        return [predictor(inputs[MEAN], groups) for predictor in self.means], lambda: None


def _moved(parameter: Parameter, at_means: ArrayLike) -> Parameter:
    """The default prior of the cuts is for centred columns, as an intercept's is."""
    if not (parameter.is_default and isinstance(prior := parameter.prior, dist.Ordered)):
        return parameter
    base = dist.Normal(prior.base.loc + at_means, prior.base.scale)
    return parameter._replace(prior=dist.Ordered(base, prior.event_shape[0]))


def _default_prior(name: str, constraint: constraints.Constraint, scale: Scale) -> Distribution:
    if constraint is not constraints.positive:
        return dist.TransformedDistribution(dist.Normal(0.0, 2.5), biject_to(constraint))
    if name in ("sigma", "scale"):
        return dist.Exponential(1 / scale.spread)
    return dist.Gamma(2.0, 0.1) if name == "df" else dist.LogNormal(1.0, 2.0)
