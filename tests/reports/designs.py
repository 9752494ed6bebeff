"""Unbalanced data, and the calls whose answers `python -m tests.reports.designs` takes from R.

That needs lmerTest, emmeans, glmmTMB, sandwich, car and jsonlite.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

ANSWERS = Path(__file__).parents[1] / "reference" / "reports_of_r.json"


def trial(seed=0, rows=150):
    rng = np.random.default_rng(seed)
    g, h = rng.choice(14, rows, p=rng.dirichlet(np.full(14, 4.0))), rng.integers(6, size=rows)
    f, a = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), (g % 3 == 0).astype(int)
    x, t = rng.normal(2, 1, rows), rng.uniform(1, 3, rows)
    eta = 0.3 * f - 0.4 * a + 0.2 * a * f + 0.3 * x + rng.normal(0, 0.7, 14)[g]
    noise = rng.normal(0, 0.5, 14)[g] * (x - 2) + rng.normal(0, 0.5, 6)[h] + rng.normal(0, 0.6, rows)
    return pd.DataFrame(
        {
            "f": np.array(["low", "mid", "top"])[f],
            "a": np.array(["p", "q"])[a],
            "g": [f"g{level:02}" for level in g],
            "h": [f"h{level}" for level in h],
            "x": x,
            "t": t,
            "w": rng.uniform(0.3, 3, rows),
            "y": eta + noise,
            "count": rng.poisson(t * np.exp(eta)) * (rng.random(rows) > 0.25),
            "hit": (eta - 0.8 + rng.logistic(size=rows) > 0).astype(int),
            "grade": np.digitize(eta + rng.logistic(size=rows), [0, 1.5]),
        }
    )


FRAME = trial()
GAPPED = FRAME[(FRAME.f != "low") | (FRAME.a != "q")]

_ANOVA = {"statistic": "F value", "df": "NumDF", "df_error": "DenDF", "p_value": "Pr(>F)"}
_TESTS = {"estimate": "estimate", "stderr": "SE", "p_value": "p.value"}
_T_ENDS, _Z_ENDS = {"df": "df", "lower": "lower.CL", "upper": "upper.CL"}, {"lower": "asymp.LCL", "upper": "asymp.UCL"}
_MEANS = {"estimate": "emmean", "stderr": "SE"}
_COEFFICIENTS = {"estimate": "Estimate", "stderr": "Std. Error", "df": "df", "p_value": "Pr(>|t|)"}
_FITS = {"estimate": "fit", "stderr": "se.fit"}
_OF_NORMAL = [
    ("summary(m, fit).coefficients", "coef(summary(m))", _COEFFICIENTS),
    ("anova(m, fit)", "anova(m)", _ANOVA),
    ("marginal_means(m, fit, 'f', by='a')", "emmeans(m, ~ f | a)", _MEANS | _T_ENDS),
    ("marginal_means(m, fit, 'a', at={'x': [0, 1]})", "emmeans(m, ~ a, at = list(x = 0:1))", _MEANS | _T_ENDS),
    ("contrasts(m, fit, 'f')", "summary(pairs(emmeans(m, ~ f)), infer = TRUE)", _TESTS | _T_ENDS),
    (
        "contrasts(m, fit, 'f', by='a', method='control')",
        "summary(contrast(emmeans(m, ~ f | a), 'trt.vs.ctrl', adjust = 'holm'), infer = TRUE)",
        _TESTS | _T_ENDS,
    ),
]


def _sandwich(r, kind="cluster = ~g"):
    return [
        ("summary(m, fit).coefficients", f"list(se = sqrt(diag(vcovCL({r}, {kind}, type = 'HC0'))))", {"stderr": "se"})
    ]


# By name: the arguments of ppl.regression and of maximum_likelihood, R's fit, and the calls with their columns.
CASES = {
    "slopes": (
        {"formula": "y ~ f * a + x + (x | g)"},
        {"reml": True},
        "lmer(y ~ f * a + x + (x | g), d, control = tight)",
        _OF_NORMAL,
    ),
    "crossed": (
        {"formula": "y ~ x * f * a + (1 | g) + (1 | h)"},
        {"reml": True},
        "lmer(y ~ x * f * a + (1 | g) + (1 | h), d, control = tight)",
        _OF_NORMAL,
    ),
    "nested terms": (
        {"formula": "y ~ poly(x, 2) + a / f + (1 | g)"},
        {"reml": True},
        "lmer(y ~ poly(x, 2) + a / f + (1 | g), d, control = tight)",
        [
            ("anova(m, fit).drop('a')", "anova(m)[-2, ]", _ANOVA),
            # lmerTest tests a at the first level of f alone, and so its answer depends on which that is.
            (
                "anova(m, fit).loc[['a']]",
                "with(summary(pairs(emmeans(m, ~ a, nesting = NULL))), list(F = t.ratio^2, df = df))",
                {"statistic": "F", "df_error": "df"},
            ),
            ("marginal_means(m, fit, 'f', by='a')", "emmeans(m, ~ f | a, nesting = NULL)", _MEANS | _T_ENDS),
        ],
    ),
    "linear": (
        {"formula": "y ~ f * a + log(t)"},
        {"reml": True},
        "lm(y ~ f * a + log(t), d)",
        [
            (
                "predict(m, fit, d[:5], outcome=True)",
                "predict(m, d[1:5, ], interval = 'prediction')",
                {"lower": "lwr", "upper": "upr"},
            ),
            (
                "predict(m, fit, d[:5], level=0.8)",
                "predict(m, d[1:5, ], interval = 'confidence', level = 0.8)",
                {"lower": "lwr"},
            ),
            (
                "contrasts(m, fit, ['a', 'f'])",
                "summary(pairs(emmeans(m, ~ f * a)), infer = TRUE)",
                _TESTS | _T_ENDS,
            ),
            (
                "contrasts(m, fit, 'f', method={'mix': [1, -0.5, -0.5], 'ends': {'top': 1, 'low': -1}}, "
                "adjust='bonferroni')",
                "contrast(emmeans(m, ~ f), list(c(1, -.5, -.5), c(-1, 0, 1)), adjust = 'bonferroni')",
                _TESTS,
            ),
        ],
    ),
    "empty cell": (
        {"formula": "y ~ f * a + x", "data": GAPPED},
        {"reml": True},
        "lm(y ~ f * a + x, d <- subset(d, f != 'low' | a != 'q'))",
        [
            ("marginal_means(m, fit, 'f', by='a')", "emmeans(m, ~ f | a)", _MEANS | _T_ENDS),
            ("marginal_means(m, fit, 'f')", "emmeans(m, ~ f)", _MEANS),
            ("contrasts(m, fit, 'f', by='a')", "pairs(emmeans(m, ~ f | a))", {"estimate": "estimate", "stderr": "SE"}),
            ("anova(m, fit).loc[['f', 'x', 'f:a']]", "joint_tests(m)[1:3, ]", {"df": "df1"}),
        ],
    ),
    "rates": (
        {"formula": "count ~ f * a + x + offset(log(t)) + (1 | g)", "family": "poisson"},
        {},
        "glmmTMB(count ~ f * a + x + offset(log(t)) + (1 | g), d, poisson)",
        [
            (
                "marginal_means(m, fit, 'f', scale='response')",
                "emmeans(m, ~ f, type = 'response', offset = log(mean(d$t)), df = Inf)",
                {"estimate": "rate", "stderr": "SE"} | _Z_ENDS,
            ),
            (
                "contrasts(m, fit, 'f', exponentiate=True)",
                "summary(pairs(emmeans(m, ~ f, type = 'response', df = Inf)), infer = TRUE)",
                _TESTS | {"estimate": "ratio"} | _Z_ENDS,
            ),
            (
                "anova(m, fit).iloc[:4]",
                "Anova(update(m, contrasts = sums), type = 3)[-1, ]",
                {"statistic": "Chisq", "df": "Df"},
            ),
            ("predict(m, fit)[:8]", "lapply(predict(m, type = 'response', se.fit = TRUE), head, 8)", _FITS),
        ],
    ),
    "zeros": (
        {"formula": ["count ~ x + offset(log(t)) + (1 | g)", "zero ~ f"], "family": "zero_inflated_poisson"},
        {},
        "glmmTMB(count ~ x + offset(log(t)) + (1 | g), d, poisson, ~ f)",
        [("predict(m, fit)[:8]", "lapply(predict(m, type = 'response', se.fit = TRUE), head, 8)", _FITS)],
    ),
    "errors of effects": (
        {"formula": "y ~ x + (x | g) + (1 | h)"},
        {},
        "glmmTMB(y ~ x + (x | g) + (1 | h), d)",
        [("predict(m, fit)[:8]", "lapply(predict(m, se.fit = TRUE), head, 8)", _FITS)],
    ),
    "clusters": (
        {"formula": "hit ~ f + x", "family": "bernoulli"},
        {"cluster": "g"},
        "glm(hit ~ f + x, binomial, d)",
        _sandwich("m"),
    ),
    "survey": (
        {"formula": "y ~ f + x", "weights": "w"},
        {"cluster": "row"},
        "lm(y ~ f + x, d, weights = w)",
        _sandwich("m", "cluster = seq_len(nrow(d))"),
    ),
}

_PREAMBLE = """
suppressMessages(for (p in c("lmerTest", "emmeans", "glmmTMB", "sandwich", "car")) library(p, character.only = TRUE))
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
sums <- list(f = "contr.sum", a = "contr.sum")
found <- list()
"""


def from_r():
    with tempfile.TemporaryDirectory() as folder:
        FRAME.to_csv(path := Path(folder, "d.csv"), index=False)
        lines = [_PREAMBLE]
        for name, (_, _, fit, calls) in CASES.items():
            lines += [f"d <- read.csv('{path}', stringsAsFactors = TRUE); m <- {fit}"]
            for call, r, columns in calls:
                picks = ", ".join(f"{ours} = unname(r[, '{theirs}'])" for ours, theirs in columns.items())
                lines += [
                    f"r <- as.data.frame({r}, check.names = FALSE); found[['{name}']][[\"{call}\"]] <- list({picks})"
                ]
        lines += ["cat(jsonlite::toJSON(found, digits = I(8), na = 'null'))"]
        Path(folder, "a.R").write_text("\n".join(lines))
        return json.loads(subprocess.check_output(["Rscript", Path(folder, "a.R")]))


if __name__ == "__main__":
    rows = (f"{json.dumps(name)}: {json.dumps(calls)}" for name, calls in from_r().items())
    ANSWERS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
