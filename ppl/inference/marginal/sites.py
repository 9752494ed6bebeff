"""Which sites a routine integrates out, and the structure that the model has in them."""

from collections.abc import Iterable

from ppl.contexts.base import FINITE_DIFFERENCES
from ppl.density.integrated import imputed_sites
from ppl.density.target import Target
from ppl.errors import OptionError
from ppl.messages.wording import listing, suggest
from ppl.structure.statement import Integration
from ppl.structure.structure import Structure

Sites = str | Iterable[str]


def integrating(target: Target, marginalize: Sites | None, reml: bool | Sites = False) -> Target:
    target.model._require_mode()
    layout, imputed = target.layout, imputed_sites(target)  # a joint mode would fit those too well
    if marginalize is None:
        marginalize = [name for name in layout.places if name in (*target.model._integrated, *imputed)]
        if len(marginalize) == len(layout.places):
            marginalize = []
    names = _parameters(target, "marginalize", marginalize)
    names = {*names, *imputed} if names else set()
    if names and layout.is_in(names).all():
        raise OptionError("marginalize names every parameter, which leaves none to estimate. Name only the effects.")
    flat = _coefficients(target, reml)
    if both := flat & names:
        raise OptionError(
            f"{listing(sorted(both))} cannot be in both marginalize and reml. Give reml the coefficients."
        )
    if 0 < (rows := sum(layout.counts.values())) <= layout.is_in(flat).sum():
        raise OptionError(
            f"REML needs more rows than coefficients, but there are {rows:g} and {layout.is_in(flat).sum()}. A row "
            "counts as often as its weight says, so scale any weights to sum to the number of rows."
        )
    if (names or flat) and layout.has_kink:
        option = "marginalize" if names else "reml"
        raise OptionError(f"{option} needs a smooth likelihood, and this one has kinks. Use ppl.sample.")
    kept = [name for name in layout.places if name in names | flat and layout.variables[name].size]
    target = target.integrating(tuple(kept), tuple(name for name in kept if name in flat))
    for name in (name for name in target.flat if layout.is_constrained[layout.places[name][0]].any()):
        if not (layout.trace and layout.trace.parameters[name].support == "ordered"):
            raise OptionError(f"REML integrates {name!r} over all numbers, but its prior has bounds. Give it none.")
        if not structure_of(target):  # Laplace's method would be applied to the logarithms of their gaps
            raise OptionError(
                f"REML can integrate the cuts {name!r} out only in a linear model, which has no mo(), and with a "
                "compiled reverse or forward AD type. Leave reml out; or centre the predictors, and give reml a list "
                "of their sites."
            )
    return target


def _parameters(target: Target, option: str, given: Sites) -> set[str]:
    if not isinstance(given, Iterable):
        raise OptionError(f"{option} must be a list of site names, such as ['u'], but is {given!r}.")
    names, known = [given] if isinstance(given, str) else list(given), target.layout.places
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise OptionError(f"{option} names {name!r}, which is not a parameter.{suggest(name, known)}")
    return set(names)


def _coefficients(target: Target, reml: bool | Sites) -> set[str]:
    layout, own = target.layout, target.model._coefficients
    if not isinstance(reml, Iterable):
        if reml not in (True, False):
            raise OptionError(f"reml must be True, False or a list of the coefficients' sites, but is {reml!r}.")
        if reml and own is None:
            raise OptionError(
                "reml=True needs a model from ppl.regression. For one written by hand, name the sites of its "
                f"coefficients, as in reml=['alpha', 'beta']. Its parameters are {listing(layout.places, most=20)}."
            )
        reml = [name for name in own or [] if reml and name in layout.places]
    return _parameters(target, "reml", reml)


def shares_of(target: Target) -> list[str]:
    return outline.get("shares", []) if (outline := target.model._outline) else []


def structure_of(target: Target, is_differentiated: bool = True) -> Structure | None:
    """Its algebra is a derivative rule, and compiled. So no search uses it under differences, or `compile=False`."""
    adtype = target.adtype
    if target.is_remote or target.layout.has_kink:
        return None
    if is_differentiated and (not adtype.compile or adtype.mode == FINITE_DIFFERENCES):
        return None
    integration = Integration(target.marginalized, target.flat, target.model._correlated, target.prior, adtype)
    return target.once("structure", lambda: target.layout.structure(integration))
