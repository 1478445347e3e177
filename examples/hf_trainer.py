"""Fine-tunes an AspectClassifier with Trainer and datasets, on the output of `aalstm data convert`.

`aalstm predict`, `evaluate` and `explain` then take the folder that it saves.
"""

import argparse
from collections.abc import Sequence

from datasets import Dataset
from transformers import Trainer, TrainingArguments, set_seed

from aalstm_absa import AspectClassifier, Collator


def main(command_line: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(prog="python -m examples.hf_trainer", description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
    parser.add_argument("--format", default="aabert2")
    parser.add_argument("--pooling", default="pool")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--out", default="results/trainer")
    options = parser.parse_args(command_line)

    set_seed(0)
    train, test = Dataset.from_json(options.train), Dataset.from_json(options.test)
    model = AspectClassifier.from_encoder(
        options.encoder,
        labels=sorted(train.unique("label")),
        format=options.format,
        pooling=options.pooling,
    )
    train, test = (
        data.map(model.preprocess, batched=True, remove_columns=data.column_names)
        for data in (train, test)
    )
    arguments = TrainingArguments(
        options.out,
        num_train_epochs=options.epochs,
        learning_rate=options.learning_rate,
        per_device_train_batch_size=16,
        save_strategy="no",
    )
    trainer = Trainer(
        model,
        arguments,
        data_collator=Collator(model.tokenizer),
        train_dataset=train,
        compute_metrics=lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
    )
    trainer.train()
    model.save_pretrained(options.out)
    scores: dict[str, float] = trainer.evaluate(test)
    return scores


if __name__ == "__main__":
    print(main())
