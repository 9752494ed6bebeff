"""A chain's state and transitions as named arrays, which checkpoints and fits both store."""

import io
from typing import Any

import numpy as np

from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Point
from ppl.inference.sampling.state import ChainState, Segment
from ppl.inference.sampling.step_size import StepSize

Arrays = dict[str, Any]

_CHANGING = (
    "iteration", "warmup", "step", "metric_kind", "from_curvature", "gradient_evaluations", "curved", "thinning"
)  # fmt: skip


def changing_part(state: ChainState) -> Arrays:
    return {name: getattr(state, name) for name in _CHANGING} | state.point._asdict()


def lasting_part(state: ChainState) -> Arrays:
    """The large arrays, which change only when the metric is refitted."""
    return state.metric._asdict() | ({"guide": state.reparameterization} if state.reparameterization.size else {})


def state_from(arrays: Arrays) -> ChainState:
    return ChainState(
        point=Point(arrays["x"], float(arrays["value"]), arrays["gradient"]),
        step=StepSize(*arrays["step"]),
        metric=Metric(*(arrays[name] for name in Metric._fields)),
        reparameterization=arrays.get("guide", np.zeros(0)),
        history=arrays.get("history", np.empty((0, 2, len(arrays["x"])))),
        **{name: arrays[name].item() for name in _CHANGING if name != "step"},
    )


def segment_arrays(segment: Segment) -> Arrays:
    return {name: array for name, array in segment._asdict().items() if isinstance(array, np.ndarray)}


def segment_from(start: int, arrays: Arrays) -> Segment:
    return Segment(start, arrays["positions"], arrays.get("gradients"), arrays["statistics"])


def packed(arrays: Arrays) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def unpacked(body: bytes) -> Arrays:
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        return dict(arrays)
