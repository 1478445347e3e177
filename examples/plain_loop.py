"""Trains RAM in a plain PyTorch loop, on the toy reviews. It needs only torch and the layer."""

import csv
import re
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from aalstm_absa.nn import RAM

LABELS = ["negative", "positive"]


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text.lower())


def main(device: str = "cpu") -> float:
    torch.manual_seed(0)
    with Path(__file__).with_name("labelled.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["aspect"]]
    words = sorted({word for row in rows for word in words_of(row["text"])})
    ids = {word: id for id, word in enumerate(words, 1)}  # 0 is padding
    texts = sorted({row["text"] for row in rows})
    held_out = set(texts[::5])
    train = [row for row in rows if row["text"] not in held_out]
    test = [row for row in rows if row["text"] in held_out]

    def batch(rows: list[dict[str, str]]) -> tuple[list[Tensor], Tensor]:
        sentences, aspects, spans = [], [], []
        for row in rows:
            sentences.append(torch.tensor([ids[word] for word in words_of(row["text"])]))
            start = len(words_of(row["text"].partition(row["aspect"])[0]))
            spans.append((start, start + len(words_of(row["aspect"]))))
            aspects.append(sentences[-1][slice(*spans[-1])])
        inputs = [pad_sequence(each, batch_first=True) for each in (sentences, aspects)]
        labels = torch.tensor([LABELS.index(row["label"]) for row in rows], device=device)
        return [each.to(device) for each in (*inputs, torch.tensor(spans))], labels

    word_vectors = torch.randn(len(ids) + 1, 32)  # GloVe's would go here
    model = RAM(word_vectors, num_labels=len(LABELS), hidden_size=32, dropout=0.1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        for indices in torch.randperm(len(train)).split(32):
            inputs, labels = batch([train[index] for index in indices.tolist()])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(*inputs), labels).backward()
            optimizer.step()

    inputs, labels = batch(test)
    with torch.no_grad():
        return 100 * float((model.eval()(*inputs).argmax(1) == labels).float().mean())


if __name__ == "__main__":
    print(f"accuracy on held-out sentences: {main():.1f}%")
