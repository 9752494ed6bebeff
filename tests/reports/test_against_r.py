"""The reports of unbalanced designs equal those of lmerTest, emmeans, glmmTMB, car and sandwich."""

import json

import numpy as np
import pytest

import ppl
from tests.reports.designs import ANSWERS, CASES, FRAME


@pytest.mark.parametrize("name", CASES)
def test_as_in_r(name):
    arguments, options, _, _ = CASES[name]
    model = ppl.regression(**{"data": FRAME} | arguments)
    known = {"ppl": ppl, "m": model, "fit": ppl.maximum_likelihood(model, **options), "d": FRAME}
    for call, columns in json.loads(ANSWERS.read_text())[name].items():
        found = eval(f"ppl.{call}", known)
        for column, expected in columns.items():
            atol = 1e-9 if column == "p_value" else 1e-4
            np.testing.assert_allclose(
                found[column], np.array(expected, float), 2e-3, atol, err_msg=f"{call}: {column}"
            )
