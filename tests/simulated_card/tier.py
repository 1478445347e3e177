"""Which of the tests that need a GPU `make test` runs on the simulated card, by their ids."""

import re

_LEFT_OUT = [
    r"gpu-\w+-(?!auto)",  # pinned to one algorithm: the kernels' suite stays on the plain emulator
    r"test_gpu\.py",  # asynchrony, replay and the card itself
    "one_graph_serves_every_length",  # the kernels that Inductor compiles would not run
    "memory_is_flat|large_sizes|threads_share|repeat_bit_for_bit",  # minutes of emulation
    "onnx.*-True",  # slow, and the export of the other case meets the same devices
    # Triton's interpreter is slow, and these lie above the choice of a backend.
    r"test_(autograd|compile|weights|distributed|extras|projection)\.py.*gpu-triton-auto",
]
# Those among them that depend on a tensor's device.
_TAKEN_ANYWAY = [
    "a_tensor_on_another_gpu",
    "(autocast|each_form|a_loop_on_a_kernel).*gpu-cuda-per_step",
    "autocast_keeps.*gpu-triton-whole|each_form.*gpu-triton-whole.*packed",
]


def takes(test_id):
    def is_among(patterns):
        return any(re.search(pattern, test_id) for pattern in patterns)

    return is_among(_TAKEN_ANYWAY) or not is_among(_LEFT_OUT)
