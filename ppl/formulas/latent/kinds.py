"""Make the terms that a call names."""

from ppl.formulas.columns import DataSource
from ppl.formulas.latent.base import Latent
from ppl.formulas.latent.calls import Call
from ppl.formulas.latent.labelled import AreaTerm, RelatedTerm
from ppl.formulas.latent.matrices import Matrices
from ppl.formulas.latent.monotonic import MonotonicTerm
from ppl.formulas.latent.processes import ProcessTerm, WavesTerm
from ppl.formulas.latent.series import AutoregressionTerm, SecondOrderTerm, WalkTerm
from ppl.formulas.latent.trends import TrendTerm


def latent_terms(call: Call, source: DataSource, matrices: Matrices) -> list[Latent]:
    if call.matrix:
        return [(RelatedTerm if call.kind == "gr" else AreaTerm)(call, matrices)]
    if call.kind == "gp":
        return [(WavesTerm if "k" in dict(call.options) else ProcessTerm)(call, source)]
    if call.kind == "rw2":
        return [TrendTerm(walk := SecondOrderTerm(call, source)), walk]
    return [{"ar1": AutoregressionTerm, "rw1": WalkTerm, "mo": MonotonicTerm}[call.kind](call, source)]
