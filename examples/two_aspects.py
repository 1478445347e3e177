"""Shows what the aspect is for, on sentences that praise one thing and fault another.

Each sentence joins two of the 80 clauses in clauses.seg, model-written and model-labelled. It is
asked about once for each aspect, with opposite answers, so a model that cannot see the aspect gets
exactly half right. The test sentences are pairs of clauses that training never joined.
"""

import argparse
import itertools
import random
import time
from pathlib import Path

import torch

from .reviews import Review, read_reviews
from .train import Classifier, accuracy, batches, embed, make_optimizer, train_epoch

EPOCHS = 8


def make_reviews() -> tuple[list[Review], list[Review]]:
    clauses = read_reviews(Path(__file__).with_name("clauses.seg"))
    pairs = [
        [one, other]
        for one, other in itertools.combinations(clauses, 2)
        if one.aspect != other.aspect and one.label != other.label
    ]
    generator, reviews = random.Random(0), []
    generator.shuffle(pairs)
    for pair in pairs:
        generator.shuffle(pair)
        words = [*pair[0].words, generator.choice(["but", "yet", "although"]), *pair[1].words]
        reviews += [Review(words, clause.aspect, clause.label) for clause in pair]
    return reviews[400:], reviews[:400]


def compare(device_name: str = "cpu") -> dict[str, float]:
    train, test = make_reviews()
    print(f"{len(train)} training and {len(test)} test questions, such as:")
    for review in test[:2]:
        polarity = "positive" if review.label else "negative"
        print(f'  "{" ".join(review.words)}" is {polarity} about {review.aspect[0]}')

    print("nn.LSTM is not told the aspect, so it cannot do better than 50%.")

    device, scores = torch.device(device_name), {}
    for name in ("nn.LSTM", "AALSTM"):
        torch.manual_seed(0)
        vocabulary, embeddings = embed(train + test, None, size=64, spread=1.5)
        model = Classifier(embeddings, aspect_aware=name == "AALSTM", dropout=0).to(device)
        optimizer, start = make_optimizer(model, rate=5e-3), time.perf_counter()
        for _ in range(EPOCHS):
            train_epoch(model, optimizer, batches(train, vocabulary, device))
        seconds = time.perf_counter() - start
        scores[name] = accuracy(model, batches(test, vocabulary, device))
        took = f"{EPOCHS} epochs ({seconds:.0f} s on {device})"
        print(f"{name:8} test accuracy {scores[name]:5.1f}% after {took}")
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m examples.two_aspects", description=__doc__)
    parser.add_argument("--device", default="cpu")
    compare(parser.parse_args().device)
