"""The checks that every routine makes."""

from ppl.data.checks import require_finite, require_numeric
from ppl.data.labels import columns_of
from ppl.data.snapshot import as_array
from ppl.errors import DataError
from ppl.modelling.model import Model, data_of


def bad_data_in(model: Model) -> DataError | None:
    try:
        for path, data in data_of(model):
            for column in columns_of(data):
                if column.absent:
                    column.require_numeric(path)
            if (data := as_array(data)).dtype.kind == "f":
                require_numeric(path, data)
                require_finite(path, data)
    except DataError as error:
        return error
    return None
