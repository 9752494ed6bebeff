"""Stan as an optional peer, on one thread, through CmdStan's command line."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.glm_problems import FAMILIES, TRIALS, Problem

_STEPS, _DRAWS = 10, 4


class StanPeer:
    def __init__(self, cmdstan: str) -> None:
        self._temporary = tempfile.TemporaryDirectory()
        self._folder = Path(self._temporary.name)
        shutil.copy(Path(__file__).with_name("glm.stan"), self._folder)
        subprocess.run(
            ["make", "STAN_NO_RANGE_CHECKS=true", self._folder / "glm"], cwd=cmdstan, check=True, capture_output=True
        )

    def milliseconds(self, problem: Problem, expected: np.ndarray) -> float | str:
        family, (rows, columns) = list(FAMILIES).index(problem.name), problem.x.shape
        if family > 6:
            return "none"
        sizes = {"family": family, "N": rows, "M": columns, "K": int(np.prod(problem.family.predictors))}
        data = sizes | {"extras": problem.family.extras, "trials": TRIALS, "x": problem.x.tolist()}
        data |= {"real_y": problem.y.tolist(), "y": problem.y.astype(int).tolist()}
        (self._folder / "init.json").write_text(json.dumps({"theta": problem.theta.tolist()}))
        self._run(data | {"normalised": 1}, "log_prob constrained_params=init.json")
        np.testing.assert_allclose(pd.read_csv(self._folder / "out.csv", comment="#")["lp__"][0], expected, rtol=1e-7)
        static = f"algorithm=hmc engine=static int_time={(_STEPS + 0.5) * 1e-6} stepsize=1e-6"
        log = self._run(
            data | {"normalised": 0},
            f"sample num_warmup=0 num_samples={_DRAWS} adapt engaged=0 {static} init=init.json",
        )
        # Each draw takes one gradient at its start, and one per step.
        return 1e3 * float(re.findall(r"([\d.]+) seconds \(Sampling\)", log)[0]) / (_DRAWS * (_STEPS + 1))

    def _run(self, data: dict[str, object], method: str) -> str:
        (self._folder / "data.json").write_text(json.dumps(data))
        command = f"./glm {method} data file=data.json output file=out.csv sig_figs=15".split()
        return subprocess.run(command, cwd=self._folder, check=True, capture_output=True, text=True).stdout
