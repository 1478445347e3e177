"""The dtypes that torch's own LSTMs have under autocast, which depend on the code it picks."""

from typing import NamedTuple

import torch

from . import _internals


class Dtypes(NamedTuple):
    products: torch.dtype
    h: torch.dtype  # and the output
    c: torch.dtype


def torchs_dtypes(
    kind: str, x: torch.dtype, c0: torch.dtype, is_cell: bool, is_uneven: bool, projects: bool
) -> Dtypes:
    """While autocast is on for that `kind` of device. See `is_uneven` for that argument."""
    low = torch.get_autocast_dtype(kind)
    if kind == "cuda" and not is_cell and _internals.cudnn_takes(x):
        low = torch.float16  # even if autocast asks for bfloat16
    if kind != "cpu" or not (is_cell or is_uneven or projects or not _internals.onednn_takes(x)):
        return Dtypes(low, low, low)
    # Here only the products are cast. The gates then meet c0, and take its dtype if that is wider.
    c = low if c0 == low else torch.float32
    return Dtypes(low, low if projects else c, c)


def is_uneven(rows: int, steps: int, batch: int) -> bool:
    """Whether torch steps through a packed batch on a CPU, or else hands it to oneDNN whole."""
    return rows != steps * batch or not _internals.takes_even_packing_as_dense()
