"""Times epochs of examples/train.py with AALSTM, nn.LSTM and the PyTorch loop, interleaved."""

import argparse
import random
import statistics
from pathlib import Path

import torch
from torch import Tensor, nn

from aalstm_cuda import AALSTM
from examples.reviews import Review, read_reviews
from examples.train import Classifier, batches, embed, make_optimizer, train_epoch

from .cases import RESTAURANT_LENGTHS
from .contenders import LABELS
from .loop import loop_forward
from .timing import Run, interleave


class _Loop(nn.Module):
    def __init__(self, layer: AALSTM) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, aspect: Tensor, lengths: Tensor) -> tuple[Tensor, None]:
        return loop_forward(self.layer, x.transpose(0, 1), aspect, lengths).transpose(0, 1), None


def _like_the_restaurants() -> list[Review]:
    """As many sentences as that training set has, and of the same lengths."""
    generator, reviews = random.Random(0), []
    for length, count in RESTAURANT_LENGTHS.items():
        for _ in range(count):
            words = [str(generator.randrange(4000)) for _ in range(length)]
            reviews.append(Review(words, words[:2], generator.randrange(3)))
    generator.shuffle(reviews)
    return reviews


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.epoch", description=__doc__)
    parser.add_argument("train", type=Path, nargs="?", help="by default, random words")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--sentences", type=int, help="how many to use; by default, all")
    parser.add_argument("--vectors", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--no-loop", action="store_true", help="on a GPU it takes nearly all the time"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    reviews = read_reviews(arguments.train) if arguments.train else _like_the_restaurants()
    device, reviews = arguments.device, reviews[: arguments.sentences]
    vocabulary, embeddings = embed(reviews, arguments.vectors)

    def make_epoch(name: str) -> Run:
        model = Classifier(embeddings, aspect_aware=name != "lstm")
        if name == "loop" and isinstance(model.rnn, AALSTM):
            model.rnn = _Loop(model.rnn)
        optimizer = make_optimizer(model.to(device))
        return lambda: train_epoch(model, optimizer, batches(reviews, vocabulary, device))

    names = ["aalstm", "lstm"] + ["loop"] * (not arguments.no_loop)
    print(f"Timing six epochs of each of {len(names)} models on {device}.", flush=True)
    runs = {name: make_epoch(name) for name in names}
    for name, times in interleave(runs, device, budget=0).items():
        spread = f"{min(times):.3g} to {max(times):.3g}"
        print(f"{LABELS[name]}: {statistics.median(times):.3g} s an epoch ({spread})")


if __name__ == "__main__":
    main()
