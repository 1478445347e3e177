"""Brings what an earlier release stored up to today's form. No other module knows of those."""

from typing import Any

# What a pickled module may lack.
_LATER_ATTRIBUTES = {"backend": "auto", "_lacks_values": False}
_LATER_IN_A_LAYER = {"recurrent_dropout": 0.0, "weight_dropout": 0.0, "zoneout": 0.0}


def module_state(state: dict[str, Any]) -> dict[str, Any]:
    return _LATER_ATTRIBUTES | (_LATER_IN_A_LAYER if "num_layers" in state else {}) | state


def traced_presence(is_present: list[int], tensor_count: int) -> list[int]:
    """An early trace has no entries for the projections, which are the last of its tensors."""
    return [*is_present, *[1] * (tensor_count - sum(is_present))]


def drop_in_state(state: dict[str, Any]) -> dict[str, Any]:
    """Version 0.2 cached the shapes of an LSTM's or an LSTMCell's weights."""
    return {name: value for name, value in state.items() if name != "_shapes_by_suffix"}
