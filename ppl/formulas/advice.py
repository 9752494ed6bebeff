"""What to write here for the functions of R, lme4, brms, mgcv and survival, or that there is nothing."""


def _each(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


_BY_HAND = "Formulas have nothing for {}. Write the model by hand, with @ppl.model."

FOR_CALLS = _each(
    {
        "factor as.factor ordered as.ordered": "Write C(...).",
        "relevel": "Write C(..., levels=[...]), with the baseline first.",
        "interaction": "Write a:b.",
        "c": "Write a list, as in [1, 2].",
        "ifelse": "Write np.where(...).",
        "pmin": "Write np.minimum(...).",
        "pmax": "Write np.maximum(...).",
        "cut": "Write C(np.digitize(x, [10, 20])), with your own breaks.",
        "as.numeric as.integer": "For a boolean, write I(1 * flag). Convert text with pd.to_numeric first.",
        "pd.Timedelta": "Write np.timedelta64(1, 'D').",
        "pd.Timestamp as.Date": "Write np.datetime64('2020-01-31').",
        "mean median sd var min max sum rank lag diff cumsum": (
            "It depends on the other rows. Use center() or scale(), which remember, or make it a column first."
        ),
        "ns rcs": "For a natural spline, write cr(x, df=4, constraints='center').",
        "ti t2": "For a surface, write te(x, z), which has the main effects in it.",
        "cbind": "Give the successes as the outcome, with family='binomial' and trials='a column'.",
        "Surv": "Give the time as the outcome, with censored='a column'.",
        "Error frailty cluster": "For effects by group, write (1 | g). They have no further options.",
        "mvbind mvbf": "A formula has one outcome. Fit each alone, or write the model by hand, with @ppl.model.",
        "bf lf": "Give a list of formulas, as in ['y ~ x', 'sigma ~ x'].",
        "se": "Name the column of standard errors in se=.",
        "me": _BY_HAND.format("errors of measurement"),
        "mi": "Formulas do not impute. Drop those rows, or write the model by hand, with ppl.impute.",
        "mm mmc": _BY_HAND.format("multiple membership"),
        "ar corAR1 corCAR1": "Pass residuals='ar1(t | g)', or add the term ar1(t | g).",
        "car": "Write icar(area, W) or bym2(area, W), with matrices={'W': ...}.",
        "ma arma cosy unstr fcor sar": _BY_HAND.format("that kind of correlation"),
        "cse": _BY_HAND.format("effects that differ by class"),
        "strata": "For a shape in each stratum, add a formula, as in ['time ~ x + f', 'shape ~ f'].",
        "nlf": _BY_HAND.format("a nonlinear predictor"),
    }
)
FOR_OUTCOMES = _each(  # brms' y | se(s)
    {
        "trials": "Name its column in trials=.",
        "weights": "Name its column in weights=.",
        "cens": "Name its column in censored=.",
        "rate": "Add the term offset(log(exposure)).",
        "subset": "Pass only those rows of the data.",
        "thres cat": "The classes are those of the outcome's column.",
        "se": FOR_CALLS["se"],
        "mi": FOR_CALLS["mi"],
        "trunc": _BY_HAND.format("a truncated outcome"),
        "dec index vreal vint": _BY_HAND.format("it"),
    }
)
