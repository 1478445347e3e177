"""The eight formats, token by token, on the real tokenizers."""

from typing import get_args

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from aalstm_absa import Collator, InputError, add_markers, encode
from aalstm_absa.app.data.example import Example, Parse
from aalstm_absa.app.models.inputs.transformer import SubwordInputs
from aalstm_absa.app.models.inputs.trees import relations_to_aspect
from aalstm_absa.app.models.settings import Transformer
from aalstm_absa.bert.formats import Format

TEXT, ASPECT = "The tiramisu tart is ok.", "tiramisu tart"


@pytest.fixture(scope="module")
def bert(from_hub):
    return from_hub(AutoTokenizer, "google-bert/bert-base-uncased")


@pytest.fixture(scope="module")
def roberta(from_hub):
    return from_hub(AutoTokenizer, "FacebookAI/roberta-base")


def spelled(tokenizer, encoded):
    return " ".join(tokenizer.convert_ids_to_tokens(encoded["input_ids"]))


def marked(encoded, key):
    assert len(encoded[key]) == len(encoded["input_ids"])
    return [index for index, flag in enumerate(encoded[key]) if flag]


def check_pooling(tokenizer, format, sentence, aspect, separator):
    expected = {"cls": [0], "pool": sentence, "aspect": aspect, "sep": [separator]}
    for pooling, positions in expected.items():
        encoded = encode(tokenizer, TEXT, ASPECT, format, pooling=pooling)
        assert marked(encoded, "pooling_mask") == positions, pooling


@pytest.mark.parametrize(
    ("format", "template", "second_segment", "separator"),
    [
        ("bert0", "[CLS] {S} [SEP]", [], 11),
        ("bert1", "[CLS] {S} [SEP] {A} [SEP]", range(12, 19), 11),
        ("aabert1", "[CLS] {S} {A} [SEP]", [], 17),
        ("aabert2", "[CLS] {S} {A} [SEP]", range(11, 18), 17),
        ("aabert3", "[CLS] {S} [SEP] {A} [SEP]", [], 11),
        ("companion", "[CLS] {S} [SEP] {A} [SEP]", [], 11),
        ("prompt", "[CLS] {S} the target aspect is {A} [SEP]", [], 21),
    ],
)
def test_bert(bert, format, template, second_segment, separator):
    aspect = "ti ##ram ##is ##u tar ##t"
    encoded = encode(bert, TEXT, ASPECT, format)
    assert spelled(bert, encoded) == template.format(S=f"the {aspect} is ok .", A=aspect)
    assert marked(encoded, "token_type_ids") == list(second_segment)
    check_pooling(bert, format, list(range(1, 11)), [2, 7], separator)


@pytest.mark.parametrize(
    ("format", "template", "separator"),
    [
        ("bert0", "<s> {S} </s>", 9),
        ("aabert1", "<s> {S} {A} </s>", 13),
        ("aabert3", "<s> {S} </s> {A} </s>", 9),
        ("companion", "<s> {S} </s> {A} </s>", 9),
        ("prompt", "<s> {S} ĠThe Ġtarget Ġaspect Ġis {A} </s>", 17),
    ],
)
def test_roberta(roberta, format, template, separator):
    aspect = "Ġtir am isu Ġtart"
    encoded = encode(roberta, TEXT, ASPECT, format)
    assert spelled(roberta, encoded) == template.format(S=f"The {aspect} Ġis Ġok .", A=aspect)
    assert "token_type_ids" not in encoded
    check_pooling(roberta, format, list(range(1, 9)), [2, 5], separator)


def test_markers(bert, roberta):
    expected = "[CLS] the <asp> ti ##ram ##is ##u tar ##t </asp> is ok . [SEP]"
    assert spelled(bert, encode(bert, TEXT, ASPECT, "marker")) == expected
    assert marked(encode(bert, TEXT, ASPECT, "marker"), "token_type_ids") == []
    check_pooling(bert, "marker", [1, *range(3, 9), 10, 11, 12], [3, 8], 13)
    expected = "<s> The <asp> Ġtir am isu Ġtart </asp> Ġis Ġok . </s>"
    assert spelled(roberta, encode(roberta, TEXT, ASPECT, "marker")) == expected
    check_pooling(roberta, "marker", [1, *range(3, 7), 8, 9, 10], [3, 6], 11)


def test_bert1_is_the_tokenizers_own_pair(bert):
    assert encode(bert, TEXT, ASPECT, "bert1") == dict(bert(TEXT, ASPECT))


@pytest.mark.parametrize("format", get_args(Format))
def test_a_second_pass_reads_the_aspect_or_the_sentence_alone(bert, format):
    add_markers(bert)
    example = Example("good tea", "tea", span=(5, 8))
    aen, lcf = (
        SubwordInputs(bert, Transformer(family, format, None)).features(example)
        for family in ("aen", "lcf")
    )
    assert spelled(bert, {"input_ids": aen["aspect_ids"]}) == "[CLS] tea [SEP]"
    visible = [lcf["input_ids"][index] for index in marked(lcf, "sentence_mask")]
    aspect = "<asp> tea </asp>" if format == "marker" else "tea"
    assert spelled(bert, {"input_ids": visible}) == f"[CLS] good {aspect} [SEP]"


def test_the_span_picks_the_mention(bert):
    text = "steak, tea and tea"
    first, second = (
        spelled(bert, encode(bert, text, "tea", "marker", s)) for s in (None, (15, 18))
    )
    assert first == "[CLS] steak , <asp> tea </asp> and tea [SEP]"
    assert second == "[CLS] steak , tea and <asp> tea </asp> [SEP]"


@pytest.mark.parametrize("format", ["bert0", "aabert2", "prompt", "marker"])
@given(before=st.integers(0, 40), after=st.integers(0, 40), limit=st.integers(12, 40))
def test_truncation_keeps_the_aspect_and_its_neighbours(bert, format, before, after, limit):
    text = "far " * before + "good tea here" + " far" * after
    whole = encode(bert, text, "tea", format)
    cut = encode(bert, text, "tea", format, pooling="aspect", max_length=limit)
    tokens, (position,) = spelled(bert, cut).split(), marked(cut, "pooling_mask")
    assert len(tokens) == min(limit, len(whole["input_ids"]))
    assert tokens[position] == "tea"
    kept = " ".join(token for token in tokens if token != "far")
    assert kept == spelled(bert, whole).replace(" far", "")


def unigram_tokenizer():
    """Its model can spell "</s>" as one piece, as sentencepiece models can."""
    pieces = [("<s>", 0), ("</s>", 0), ("<unk>", 0), *((c, -1) for c in "<>/[] apsteSEPCLmk")]
    backend = Tokenizer(models.Unigram(pieces, 2))
    ends = [("<s>", 0), ("</s>", 1)]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    names = {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def test_a_review_cannot_hold_special_tokens(bert, roberta):
    text = "[SEP] <asp> tea </asp> </s> <s> [CLS] <mask>"
    for tokenizer in (bert, roberta, unigram_tokenizer()):
        ids = encode(tokenizer, text, "tea", "marker")["input_ids"]
        special = {*tokenizer.all_special_tokens, "<asp>", "</asp>"}
        found = [token for token in tokenizer.convert_ids_to_tokens(ids) if token in special]
        assert found == [tokenizer.cls_token, "<asp>", "</asp>", tokenizer.sep_token]
        ids = encode(tokenizer, text, tokenizer.sep_token, "companion")["input_ids"]
        assert ids.count(tokenizer.sep_token_id) == 2
    assert bert("[SEP]")["input_ids"] == [101, 102, 102], "the tokenizer's own use is unchanged"


def test_what_cannot_be_encoded(bert, roberta):
    for tokenizer, arguments, options, message in [
        (roberta, (ASPECT, "bert1"), {}, "needs segments .* 'aabert3'"),
        (roberta, (ASPECT, "aabert2"), {}, "needs segments .* 'aabert1'"),
        (bert, ("price", "marker"), {}, "needs the aspect's span"),
        (bert, ("price", "bert0"), {"pooling": "aspect"}, "needs the aspect's span"),
        (bert, (ASPECT, "bert0", (0, 3)), {}, "marks 'The', not the aspect"),
        (bert, (ASPECT, "bert0", (4, None)), {}, r"expected \(start, end\), or None"),
        (bert, (ASPECT, "bert9"), {}, "expected one of bert0"),
        (bert, (ASPECT, "bert1"), {"max_length": 12}, "does not fit in 12 tokens"),
        (object(), (ASPECT, "bert0"), {}, "a fast tokenizer is needed"),
    ]:
        with pytest.raises(InputError, match=message):
            encode(tokenizer, TEXT, *arguments, **options)


def test_the_collator(roberta):
    rows = [
        encode(roberta, text, "tea", "bert0", pooling="pool") | {"label": label}
        for label, text in enumerate(["tea", "good tea is good"])
    ]
    batch = Collator(roberta)(rows)
    assert batch["input_ids"][0].tolist() == rows[0]["input_ids"] + [roberta.pad_token_id] * 2
    assert batch["attention_mask"][0].tolist() == [1, 1, 1, 1, 0, 0]
    assert batch["pooling_mask"][0].tolist() == [0, 1, 1, 0, 0, 0]
    assert batch["labels"].tolist() == [0, 1]


@pytest.mark.parametrize("kind", [torch.tensor, numpy.array])
def test_the_collator_takes_tensors_and_arrays(bert, kind):
    rows = [encode(bert, text, "tea", "aabert2") | {"label": 1} for text in ("tea", "weak tea")]
    found = Collator(bert)([{key: kind(value) for key, value in row.items()} for row in rows])
    torch.testing.assert_close(found, Collator(bert)(rows), rtol=0, atol=0)
    with pytest.raises(InputError, match="a label is 'good', expected its class's index"):
        Collator(bert)([rows[0] | {"label": "good"}])


def test_a_batch_is_encoded_as_its_rows_are(bert):
    texts, aspects = ["tea and tea", "hot tea"], ["tea", "tea"]
    rows = [
        encode(bert, texts[0], "tea", "marker", (8, 11)),
        encode(bert, texts[1], "tea", "marker"),
    ]
    assert encode(bert, texts[1], "tea", "marker", (None, None)) == rows[1]
    for spans in [
        [(8, 11), None],
        ((8, 11), (4, 7)),
        ([8, None], [11, None]),
        zip([8, None], [11, None], strict=True),
        (numpy.array([8, numpy.nan]), numpy.array([11, numpy.nan])),  # as pandas gives them
        torch.tensor([[8, 11], [4, 7]]),
    ]:
        found = encode(bert, numpy.array(texts), aspects, "marker", spans)
        assert found == {key: [row[key] for row in rows] for key in rows[0]}
    with pytest.raises(InputError, match="aspect is 'tea', expected one for each of 2 texts"):
        encode(bert, texts, "tea", "bert0")


@pytest.mark.parametrize("processes", [None, 2])
@pytest.mark.slow
def test_markers_under_map_in_other_processes_and_from_the_cache(
    encoder, datasets, tmp_path, processes
):
    (tmp_path / "rows.csv").write_text("text,aspect\nGood tea,tea\nStale bread,bread\n")

    def script(prepare):
        prepare(tokenizer := AutoTokenizer.from_pretrained(encoder))
        data = datasets.Dataset.from_csv(str(tmp_path / "rows.csv")).map(
            lambda rows: encode(tokenizer, rows["text"], rows["aspect"], "marker"),
            batched=True,
            num_proc=processes,
        )
        ids = Collator(tokenizer)(list(data))["input_ids"]
        return tokenizer.decode(ids[0]), data.cache_files

    first, second = script(add_markers), script(add_markers)
    assert first == second
    assert first[0] == "[CLS] good <asp> tea </asp> [SEP]"
    if not processes:
        script(len)  # without the call, only a first run in one process works
    with pytest.raises(InputError, match=r"lacks.*call add_markers\(tokenizer\) before"):
        script(len)


def test_the_aspect_oriented_tree():
    # Words of one character. The aspect is words 1 and 2, and 3 to 7 are a chain from it.
    heads = (2, 2, 3, -1, 3, 4, 5, 6, 2, -1)
    labels = ("det", "nn", "nsubj", "root", "a", "b", "c", "d", "punct", "root")
    parse = Parse(tuple((n, n + 1) for n in range(10)), heads, labels)
    assert relations_to_aspect(parse, (1, 3)) == [
        *("det", "<none>", "<none>", "nsubj", "<distance 2>", "<distance 3>", "<distance 4>"),
        *("<unconnected>", "<none>", "<unconnected>"),
    ]
