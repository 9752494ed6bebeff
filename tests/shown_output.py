"""Compare the output that a page shows with what its code printed here.

Another machine gives other draws for the same seed. A fit that raises no warning has an ESS of at least 400, so its
Monte Carlo errors are at most 0.05 posterior deviations for a mean, and 0.13 for a normal's 2.5% quantile. The
tolerances are four times the error of a difference between two such runs, with a little more for skewed tails.
"""

import re

ROUNDING = 0.02  # of a number that depends on no draws
OF_A_MEAN, OF_A_QUANTILE = 0.3, 0.8  # in posterior deviations
OF_A_DEVIATION = 0.25  # a share of itself
OF_OTHERS = 0.1  # of a sampled number that has no error beside it: a share of itself, or of 1
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
WITH_INTERVAL = re.compile(rf"({NUMBER}) \[({NUMBER}), ({NUMBER})\]")  # as in ppl.table


def differences(shown, printed, has_sampled):
    """The lines of `shown` that differ from the last lines of `printed`, each with its counterpart."""
    ours, theirs = lines_of(shown, has_sampled), lines_of(printed, has_sampled)
    if not ours:
        return [("", printed)]
    theirs = [""] * (len(ours) - len(theirs)) + theirs[-len(ours) :]
    found, columns = [], []
    for line, other in zip(ours, theirs, strict=True):
        if "stderr" in line.split():
            columns = line.split()
        expected, words = words_of(line), words_of(other)
        room = tolerances(line, columns) if has_sampled else {}
        if len(words) != len(expected) or not all(
            agree(one, word, room.get(place - len(words)), has_sampled)
            for place, (one, word) in enumerate(zip(expected, words, strict=True))
        ):
            found.append((line, other))
    return found


def lines_of(text, has_sampled):
    """A heading names the device, and which rows have a high Pareto k is a matter of chance."""
    text = re.sub(r"jax on [^)]*", "", text)
    text = (
        re.sub(r" +(note|unreliable: Pareto k.*|for these groups alone.*)$", "", text, flags=re.MULTILINE)
        if has_sampled
        else text
    )
    return [line for line in text.splitlines() if line.strip()]


def words_of(line):
    return [word for word in re.split(r"(-?\d+\.\d+(?:e-\d+)?)|[\s\[\]]+|,(?= )", line) if word]


def tolerances(line, columns):
    """By each number's place from the end of the line, since a row's label may have any number of words."""
    words = words_of(line)
    if cells := WITH_INTERVAL.findall(line):
        deviations = [(float(upper) - float(lower)) / 4 for _, lower, upper in cells]
        return dict(
            enumerate([k * sd for sd in deviations for k in (OF_A_MEAN, *[OF_A_QUANTILE] * 2)], -3 * len(cells))
        )
    row = {
        name: (place, float(word))
        for place, name, word in zip(range(-1, -99, -1), columns[::-1], words[::-1], strict=False)
        if re.fullmatch(NUMBER, word)
    }
    if "stderr" not in row:
        return {}
    sd = row["stderr"][1]
    known = {"estimate": OF_A_MEAN * sd, "stderr": OF_A_DEVIATION * sd, "r_hat": 0.015}
    known |= dict.fromkeys(["lower", "upper", "2.5%", "97.5%"], OF_A_QUANTILE * sd)
    known |= dict.fromkeys(["ess_bulk", "ess_tail"], float("inf"))  # a low one warns, which is an error here
    if "elpd" in row:  # these errors are over the rows, and not the draws
        known = dict.fromkeys(["elpd", "p_loo", "difference", "lower", "upper"], 0.15 * row["elpd_stderr"][1])
        known |= {name: OF_OTHERS * row[name][1] for name in ("stderr", "elpd_stderr")}
    return {place: known[name] for name, (place, _) in row.items() if name in known}


def agree(shown, printed, tolerance, has_sampled):
    if not (re.fullmatch(NUMBER, shown) and re.fullmatch(NUMBER, printed)):
        return shown == printed
    if tolerance is None:
        size = abs(float(shown))
        tolerance = 0 if "." not in shown + printed else OF_OTHERS * max(size, 1) if has_sampled else ROUNDING * size
    return abs(float(shown) - float(printed)) <= tolerance
