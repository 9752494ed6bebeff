"""The check on the manual's output passes Monte Carlo error, and no more."""

import pytest

from tests.shown_output import differences

SHOWN = """\
y ~ x, 180 rows
          estimate stderr   2.5%  97.5% ess_bulk  r_hat
cor[a, b]    0.500  0.100  0.300  0.700     4000  1.001
       contrast estimate stderr  lower  upper
0  high / low     2.00   0.50   1.00   3.00
             first            second
x  1.0 [0.0, 2.0]  10.0 [9.9, 10.1]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.500", "0.52"), ("0.700", "0.76"), ("4000", "900"), ("1.001", "1.008"), ("2.00", "2.1"), ("[0.0", "[-0.3")],
)
def test_other_draws_pass_but_another_mode_does_not(old, new):
    assert not differences(SHOWN, "earlier output\n" + SHOWN.replace(old, new), has_sampled=True)
    assert bool(differences(SHOWN, SHOWN.replace(old, new), has_sampled=False)) == (old != "1.001")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.500", "0.54"), ("0.100", "0.14"), ("0.300", "0.20"), ("2.00", "2.2"), ("10.0", "10.05"), ("180", "181"),
        ("high", "low"), ("0.500", "NaN"), ("y ~ x, 180 rows\n", ""),
    ],
)  # fmt: skip
def test_another_answer_fails(old, new):
    assert differences(SHOWN, SHOWN.replace(old, new), has_sampled=True)


def test_an_empty_block_fails():
    assert differences("", SHOWN, has_sampled=True)
