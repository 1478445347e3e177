"""One of the processes of pytorch/test_distributed.py: `distributed_worker BACKEND DEVICE`."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from aalstm_cuda import AALSTM

from .problems import assert_same


def main(backend, device):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    layer = AALSTM(4, 6, 2, bidirectional=True, aspect_size=5, backend=backend).double().to(device)
    x, aspect = torch.randn(5, 6, 4).double().to(device), torch.randn(6, 5).double().to(device)
    lengths = torch.tensor([5, 1, 3, 2, 0, 4])
    mine = slice(dist.get_rank(), None, dist.get_world_size())

    def train(model, rows):
        """Two steps, so that the second sees weights that the wrapper has had a hand in."""
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(2):
            optimizer.zero_grad()
            y, (_, c_n) = model(x[:, rows], aspect=aspect[rows], lengths=lengths[rows])
            (y.sin().mean() + c_n.mean()).backward()
            optimizer.step()
        return [parameter.grad for parameter in model.parameters()]

    expected = train(copy.deepcopy(layer), slice(None))
    assert_same(train(DistributedDataParallel(copy.deepcopy(layer)), mine), expected)
    print("DDP agrees", flush=True)
    # On GPUs FSDP2 needs NCCL, and so a card for each process. torch 2.6's has no CPU mode.
    if device == "cpu" and torch.__version__ >= "2.7":
        sharded = fully_shard(layer, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        assert_same([gradient.full_tensor() for gradient in train(sharded, mine)], expected)
        print("FSDP2 agrees", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    # Gloo's threads may still be freeing tensors, which aborts a Python that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
