"""A loaded model's way to its module, to a batch, and back to a folder."""

import pytest
import torch

from aalstm_absa import InputError, load, train
from aalstm_absa.app.models.predictor import logits_of

from .reviews import FORMAT_1

TEXTS, ASPECTS = ["tea great &amp; tea awful", "fish cake<br>grim"], [(16, 19), "Fish cake"]


def shares(model):
    rows = (model.predict(text, [aspect])[0] for text, aspect in zip(TEXTS, ASPECTS, strict=True))
    return torch.tensor([list(row["probabilities"].values()) for row in rows])


@pytest.mark.parametrize("name", ["ram-aa", "ian", "meanpool"])
def test_a_loaded_model_is_fine_tuned_in_a_plain_loop_and_saved(name, tmp_path):
    model = load(FORMAT_1 / name)
    network, batch, before = model.network, model.batch(TEXTS, ASPECTS), shares(model)
    torch.testing.assert_close(logits_of(network(**batch)).softmax(1), before)
    frozen = [key for key, each in network.named_parameters() if not each.requires_grad]
    assert frozen == ([] if name == "meanpool" else ["words.weight"])

    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    torch.nn.functional.cross_entropy(logits_of(network(**batch)), torch.tensor([0, 0])).backward()
    optimizer.step()
    model.save(tmp_path)
    assert (shares(model)[:, 0] > before[:, 0]).all()
    assert torch.equal(shares(load(tmp_path)), shares(model))
    with pytest.raises(InputError, match="already holds a model"):
        load(FORMAT_1 / name).save(tmp_path)
    load(FORMAT_1 / name).save(tmp_path, overwrite=True)
    assert torch.equal(shares(load(tmp_path)), before)


def test_an_lstm_whose_weights_share_memory_as_on_a_gpu_is_saved(tmp_path):
    model = load(FORMAT_1 / "ian")
    weights = list(model.network.encoder.parameters())
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(weights), weights)
    model.save(tmp_path)
    assert torch.equal(shares(load(tmp_path)), shares(load(FORMAT_1 / "ian")))


def test_the_repr_and_a_batch_that_cannot_be_made():
    model = load(FORMAT_1 / "ram-aa")
    expected = "Classifier('ram-aa', task='term', labels=['negative', 'positive'], finder=False)"
    assert repr(model) == expected
    for texts, aspects, message in [
        ("tea", "tea", "expected a list"),
        (TEXTS, ["tea"], "one aspect each"),
        (["tea"], ["pie"], "needs the aspect's position"),
    ]:
        with pytest.raises(InputError, match=message):
            model.batch(texts, aspects)


@pytest.mark.parametrize(
    ("rows", "options", "ending"),
    [
        ([{"said": "tea"}], {}, "name it with columns={'text': ...}"),
        (
            [{"text": "tea"}],
            {},
            "give aspects=..., or use a model that was trained with find_aspects=True",
        ),
        (["tea"], {"find_aspects": True}, "train one with find_aspects=True"),
        (["tea"], {"ignore": "( --keep"}, "ignore='( --keep' is not a regular expression"),
    ],
)
def test_errors_in_python_name_its_keywords(rows, options, ending):
    with pytest.raises(InputError) as error:
        load(FORMAT_1 / "ian").analyze(rows, **options)
    assert ending in str(error.value)


def test_errors_of_training_name_keywords_in_python_and_flags_in_the_command(aalstm, files):
    for options, flags, keywords in [
        ({"select": "test"}, "--select test needs --test", "select='test' needs test=..."),
        ({"model": "iog"}, "needs --task opinion", "needs task='opinion'"),
        ({"max_length": 9}, "--max-length does not", "max_length=... does not"),
    ]:
        ((name, value),) = options.items()
        given = "--train", "train.csv", "--out", "m", "--" + name.replace("_", "-"), value
        assert flags in aalstm("train", *given, fails=True).err
        with pytest.raises(InputError) as error:
            train("train.csv", "m", **options)
        assert keywords in str(error.value)
