"""Put labels and estimates side by side."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ppl.inference.summary.uncertainty import Columns
from ppl.messages.tables import TidyFrame
from ppl.reports.regression import UNDEFINED


def tidy(
    labels: pd.DataFrame,
    tables: Sequence[Columns],
    classes: Sequence[Hashable] | None,
    is_undefined: np.ndarray,
    note: str = "",
) -> pd.DataFrame:
    """There is a table for each class, and each row of `labels` gets its classes in turn.

    A label whose name is that of a result gets an underscore after it.
    """
    columns: dict[str, object] = {}
    if classes:
        columns["class"] = pd.Categorical.from_codes(np.tile(range(len(classes)), len(labels)), classes)
        rows = np.arange(len(labels)).repeat(len(classes))
        labels, is_undefined = labels.take(rows), is_undefined[rows]
    for name in tables[0]:
        columns[name] = np.where(is_undefined, np.nan, np.column_stack([table[name] for table in tables]).ravel())
    if note or is_undefined.any():
        columns["note"] = np.where(is_undefined, UNDEFINED, note)
    if taken := [name for name in labels.columns if name in columns]:
        labels = labels.rename(columns={name: f"{name}_" for name in taken})
    results = pd.DataFrame(columns).set_axis(labels.index)
    return TidyFrame(pd.concat([labels, results], axis=1))


def joined(blocks: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
