import socket
import sys

import pytest
import torch

from ..helpers import native

pytestmark = [pytest.mark.above_backends, pytest.mark.slow]


def test_two_processes_give_the_gradients_of_one_on_the_joined_batch(fast_kernel):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    worker = ["-m", "tests.helpers.distributed_worker", fast_kernel.backend, fast_kernel.device]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    output = native.run([*torchrun, *address, *worker], GLOO_SOCKET_IFNAME=loopback).stdout
    assert output.count("DDP agrees") == 2
    assert output.count("FSDP2 agrees") == 2 * (
        fast_kernel.device == "cpu" and torch.__version__ >= "2.7"
    )
