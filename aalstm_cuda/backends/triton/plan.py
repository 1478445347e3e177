"""How a call is cut into Triton programs: pure functions of shape and device."""

from typing import NamedTuple

# A program reads all its weights again at every step. Up to this size that should take less time
# than the launch which sharing them out would cost.
_SMALL_WEIGHTS_BYTES = 512 * 1024
ROWS = 16  # sequences in a group
UNITS = 8  # in a tile, each with all its gates: 32 or 64 columns of a product
WARPS = 4
# That one program takes in turn between barriers. With more, a launch for each step, in which every
# tile has a program, should be faster.
_MOST_TILES = 4

# The kinds of launch. In the first, a program owns a group with all its units. In the others,
# programs share out the units, and meet after each step at a barrier, or at the end of a launch.
KINDS = ("whole", "cooperative", "per_step")


class Device(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    has_tf32: bool
    is_cooperative: bool  # it can be asked to run all of a launch's programs at once
    is_nvidia: bool
    dots_float64: bool


def kinds(groups: int, gates: int, hidden: int, element_bytes: int, device: Device) -> list[str]:
    """Those to try, in order. The last cannot be refused."""
    room, tiles = device.multiprocessors // groups, -(-hidden // UNITS)
    is_small = gates * hidden * hidden * element_bytes <= _SMALL_WEIGHTS_BYTES
    if (room <= 1 and (is_small or room == 0)) or tiles == 1:
        return ["whole"]
    last = "whole" if is_small else "per_step"
    return (
        ["cooperative", last]
        if device.is_cooperative and (is_small or tiles <= _MOST_TILES * room)
        else [last]
    )


def tiles_per_part(kind: str, backward: bool, groups: int, hidden: int, device: Device) -> int:
    """A cooperative launch has at most a program on each multiprocessor, which could hold two.

    So it fits in half a card too, where a driver may not refuse it. In backward each part writes a
    term of all of dh, and their number is limited for the memory's sake.
    """
    room, tiles = device.multiprocessors // groups, -(-hidden // UNITS)
    most = {"whole": 1, "cooperative": room, "per_step": 2 * room if backward else tiles}[kind]
    return -(-tiles // max(1, most))


class Sizes(NamedTuple):
    """The compile-time sizes, which ignore T and B."""

    width: int  # units of h at a time: terms of forward's product, and columns of backward's
    parts: int  # whose terms of dh backward loads at a time
    stages: int


def sizes(
    kind: str, backward: bool, hidden: int, element_bytes: int, tf32: bool, device: Device
) -> Sizes:
    """As large as will not spill, under any release of Triton."""
    padded = max(16, 1 << (hidden - 1).bit_length())  # tl.dot takes nothing under 16
    if element_bytes == 8:
        width = 16 if device.dots_float64 else 2
    elif element_bytes == 4 and not tf32:
        width = 16
    else:
        width = min(padded, (128 if backward else 256) // element_bytes)
    most_parts = {"whole": 1, "cooperative": 16, "per_step": 8}[kind]
    parts = min(most_parts, 8 if element_bytes == 8 else padded // UNITS)
    stage_bytes = (ROWS + 8 * UNITS) * width * element_bytes
    return Sizes(width, parts, 3 if 4 * stage_bytes <= device.shared_bytes else 2)
