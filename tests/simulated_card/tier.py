"""Which of the tests that need a GPU `make test` runs on the simulated card."""


def takes(item, target):
    """`target` is None if the test has none."""
    for mark in item.iter_markers("also_simulated"):
        if not mark.args or target.name in mark.args:
            return True
    if item.get_closest_marker("real_card"):
        return False
    if target is None:
        return True
    # The kernels' own suite stays on the plain emulator, and Triton's interpreter is slow.
    is_repeat = target.backend == "triton" and item.get_closest_marker("above_backends")
    return not (target.is_pinned or is_repeat)
