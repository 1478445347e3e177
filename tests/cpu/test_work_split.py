"""How the CPU kernel divides a pass between threads, including more than this machine has cores."""

import pytest
import torch

from ..helpers import native


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    native.skip_unless_linux_x86()
    path = tmp_path_factory.mktemp("split") / "work_split"
    flags = ["-std=c++17", "-fopenmp", "-Wall", "-Wextra", "-Werror", "-DAALSTM_ISA=test"]
    native.run(["g++", *flags, "tests/helpers/work_split.cpp", "-o", path])
    return path


def areas(program, threads, blocks, width, rows, **environment):
    """Each thread's part of the matrix, once it is seen to be covered exactly."""
    command = [program, threads, blocks, width, rows]
    output = native.run(command, OMP_WAIT_POLICY="passive", **environment).stdout
    taken = torch.zeros(threads, blocks, rows, dtype=torch.int8)
    for line in output.splitlines():
        rank, left, right, top, bottom = map(int, line.split())
        assert 0 <= left < right <= blocks
        assert 0 <= top < bottom <= rows
        taken[rank, left:right, top:bottom] += 1
    assert (taken.sum(0) == 1).all()
    return taken.sum((1, 2))


@pytest.mark.parametrize("threads", [2, 3, 16, 64])
@pytest.mark.parametrize("matrix", [(19, 1, 16), (19, 4, 384), (19, 4, 317), (9, 4, 9), (1, 1, 1)])
def test_threads_cover_a_matrix_once_in_even_parts(program, threads, matrix):
    blocks, width, rows = matrix
    even = blocks * -(-rows // 8) * 8 / threads
    assert areas(program, threads, *matrix).max() <= even + width * 8  # a column's unit is 8 rows


def test_fewer_threads_than_asked_for_still_cover_it(program):
    assert areas(program, 4, 19, 1, 16, OMP_THREAD_LIMIT="2").tolist() == [152, 152, 0, 0]
