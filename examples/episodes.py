"""Resets an LSTM's state inside a rollout, as reinforcement learning needs, without a Python loop.

Each episode becomes a sequence of its own, and `lengths` tells the layer where it ends.
`python -m examples.episodes` checks that against the usual loop, and times both.
"""

import statistics
import timeit

import torch
from torch import Tensor, nn

from aalstm_cuda import LSTM

State = tuple[Tensor, Tensor]


def run_episodes(lstm: LSTM, x: Tensor, starts: Tensor, state: State) -> tuple[Tensor, State]:
    """x is (T, N, I) for N environments. Where `starts` (T, N) is True, the state is zero again."""
    steps, environments = starts.shape
    begins = starts.T.clone()  # (N, T), so that an episode's steps lie together
    begins[:, 0] = True
    firsts = begins.flatten().nonzero()[:, 0]  # (E), for E episodes
    episode = begins.flatten().cumsum(0) - 1  # (N * T)
    step = torch.arange(steps * environments, device=x.device) - firsts[episode]
    lengths = episode.bincount().tolist()

    padded = x.new_zeros(max(lengths), len(lengths), x.shape[2])
    padded[step, episode] = x.transpose(0, 1).flatten(0, 1)
    goes_on = ~starts.T.flatten()[firsts, None]  # only from the last rollout, at step 0
    h, c = (each[:, firsts // steps] * goes_on for each in state)
    output, (h, c) = lstm(padded, (h, c), lengths=lengths)

    last = episode[steps - 1 :: steps]  # each environment's unfinished episode
    output = output[step, episode].unflatten(0, (environments, steps)).transpose(0, 1)
    return output, (h[:, last], c[:, last])


def run_loop(lstm: nn.LSTM, x: Tensor, starts: Tensor, state: State) -> tuple[Tensor, State]:
    outputs = []
    for token, goes_on in zip(x.split(1), ~starts[..., None], strict=True):
        output, state = lstm(token, (state[0] * goes_on, state[1] * goes_on))
        outputs.append(output)
    return torch.cat(outputs), state


def main() -> None:
    torch.manual_seed(0)
    ours, theirs = LSTM(64, 128), nn.LSTM(64, 128)
    theirs.load_state_dict(ours.state_dict())
    state = torch.randn(1, 8, 128), torch.randn(1, 8, 128)
    rollout = torch.randn(128, 8, 64), torch.rand(128, 8) < 0.03, state
    torch.testing.assert_close(run_episodes(ours, *rollout), run_loop(theirs, *rollout))
    ratios = [
        timeit.timeit(lambda: run_loop(theirs, *rollout)[0].sum().backward(), number=1)
        / timeit.timeit(lambda: run_episodes(ours, *rollout)[0].sum().backward(), number=1)
        for _ in range(15)
    ]
    print(f"The same results, {statistics.median(ratios):.1f} times as fast as the loop.")


if __name__ == "__main__":
    main()
