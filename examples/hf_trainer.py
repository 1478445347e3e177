"""Fine-tunes an encoder with transformers.Trainer, on the output of `aalstm data convert`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

from aalstm_absa import Collator, encode


def main(command_line: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(prog="python -m examples.hf_trainer", description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
    parser.add_argument("--format", default="aabert2")
    parser.add_argument("--out", default="results/trainer")
    arguments = parser.parse_args(command_line)

    train_rows, test_rows = (
        [json.loads(line) for line in path.read_bytes().splitlines()]
        for path in (arguments.train, arguments.test)
    )
    labels = sorted({row["label"] for row in train_rows})
    tokenizer = AutoTokenizer.from_pretrained(arguments.encoder)

    def encoded(row: dict[str, Any]) -> dict[str, Any]:
        span = None if row["start"] is None else (row["start"], row["end"])
        tokens = encode(
            tokenizer, row["text"], row["aspect"], arguments.format, span, max_length=128
        )
        return {**tokens, "label": labels.index(row["label"])}

    train, test = [*map(encoded, train_rows)], [*map(encoded, test_rows)]
    model = AutoModelForSequenceClassification.from_pretrained(
        arguments.encoder,
        num_labels=len(labels),
        use_safetensors=True,
        # Otherwise transformers may fetch native code from the Hub, and run it.
        use_kernels=False,
        attn_implementation=None,
        experts_implementation=None,
    )
    model.resize_token_embeddings(len(tokenizer))  # the "marker" format adds two tokens

    trainer = Trainer(
        model,
        TrainingArguments(arguments.out, per_device_train_batch_size=16, save_strategy="no"),
        data_collator=Collator(tokenizer),
        train_dataset=train,
        compute_metrics=lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
    )
    trainer.train()
    scores: dict[str, float] = trainer.evaluate(test)
    return scores


if __name__ == "__main__":
    print(main())
