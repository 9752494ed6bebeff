"""Which parameters a traced likelihood has besides its linear predictor."""

from ppl.structure.polynomials import Polynomials
from ppl.structure.trace import Output, Trace


def behind_family(trace: Trace) -> set[str]:
    """The sites that decide its other arguments, such as sigma."""
    assert trace.likelihood
    steps = trace.steps
    sites = {name: steps.outputs[one.value.number] for name, one in trace.parameters.items()}
    others = [value for name, value in trace.likelihood.arguments.items() if name not in ("alpha", "beta", "x")]
    return Polynomials(steps, sites).sites_behind(
        steps.outputs[one.number] for one in others if isinstance(one, Output)
    )
