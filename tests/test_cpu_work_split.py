"""How the CPU kernel divides a pass between threads, including more than this machine has cores."""

import pytest
import torch

from . import native


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    native.skip_unless_linux_x86()
    path = tmp_path_factory.mktemp("split") / "work_split"
    flags = ["-std=c++17", "-fopenmp", "-Wall", "-Wextra", "-Werror", "-DAALSTM_ISA=test"]
    native.run(["g++", *flags, "tests/work_split.cpp", "-o", path])
    return path


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ([1, 1], [1 / 2, 1 / 2]),
        ([1, 0.6], [5 / 8, 3 / 8]),
        ([2, 2, 1, 1], [1 / 3, 1 / 3, 1 / 6, 1 / 6]),
        ([1, 0.001], [3 / 4, 1 / 4]),  # a stalled thread keeps half of an equal share
    ],
)
def test_shares_settle_in_proportion_to_speed(program, speeds, expected):
    shares = native.run([program, "shares", *speeds]).stdout.split()
    assert list(map(float, shares)) == pytest.approx(expected, abs=0.015)


def areas(program, threads, adaptive, blocks, width, rows, **environment):
    """(passes, threads): each one's part of the matrix, once it is seen to be covered exactly."""
    command = [program, "rectangles", threads, int(adaptive), blocks, width, rows]
    output = native.run(command, OMP_WAIT_POLICY="passive", **environment).stdout
    taken = torch.zeros(20, threads, blocks, rows, dtype=torch.int8)
    for line in output.splitlines():
        turn, rank, left, right, top, bottom = map(int, line.split())
        assert 0 <= left < right <= blocks
        assert 0 <= top < bottom <= rows
        taken[turn, rank, left:right, top:bottom] += 1
    assert (taken.sum(1) == 1).all()
    return taken.sum((2, 3))


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("matrix", [(19, 1, 16), (19, 4, 317), (9, 4, 9), (1, 1, 1)])
def test_moving_shares_cover_a_matrix_once(program, threads, matrix):
    found = areas(program, threads, True, *matrix)
    if matrix[2] > 100:  # fine enough to show that they did move
        assert (found != found[0]).any()


def test_fewer_threads_than_asked_for_still_cover_it(program):
    found = areas(program, 4, True, 19, 1, 16, OMP_THREAD_LIMIT="2")
    assert found.tolist() == [[152, 152, 0, 0]] * 20


@pytest.mark.parametrize("threads", [16, 64])
def test_many_threads_get_even_parts_of_a_large_product(program, threads):
    found = areas(program, threads, False, 19, 4, 384)
    assert found.max() <= 19 * 384 / threads + 4 * 8  # within one unit: 4 blocks of 8 rows
