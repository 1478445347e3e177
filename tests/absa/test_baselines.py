"""Ma et al.'s baselines on a padded batch, against their equations worked one word at a time."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertModel

from aalstm_absa.app.models.networks.aen import AEN, HEADS
from aalstm_absa.app.models.networks.aoa import AOA
from aalstm_absa.app.models.networks.asgcn import ASCNN, ASGCN
from aalstm_absa.app.models.networks.iog import IOG
from aalstm_absa.app.models.networks.lcf import LCF
from aalstm_absa.app.models.networks.memnet import MemNet
from aalstm_absa.app.models.recipes import RECIPES

SIZE, WORDS, CLASSES = 6, 30, 3
# Each word's head, where the root is its own, and the aspect: inside, first and last.
SENTENCES = [
    ([1, 3, 3, 3, 5, 3, 7, 5, 9, 7], range(2, 4)),
    ([2, 2, 2, 2], range(1)),
    ([1, 1, 3, 1, 5, 3], range(3, 6)),
]


def bilstm(encoder, words):
    """(forward states, reverse states), by nn.LSTM with the encoder's weights."""
    lstm = nn.LSTM(SIZE, SIZE, bidirectional=True)
    lstm.load_state_dict({name: encoder.layer.state_dict()[name] for name in lstm.state_dict()})
    return lstm(words)[0].chunk(2, 1)


def distance(position, aspect):
    return min(abs(position - each) for each in aspect)


def memnet(network, ids, _, aspect):
    words, attention = network.words(ids), network.attention
    memory = [
        word * (1 - distance(i, aspect) / len(ids))
        for i, word in enumerate(words)
        if i not in aspect
    ]
    query = words[aspect].mean(0)
    for _hop in range(3):
        scores = [
            attention.score((attention.key(m) + attention.query(query)).tanh()) for m in memory
        ]
        query = torch.cat(scores).softmax(0) @ torch.stack(memory) + network.carry(query)
    return network.output(query)


def aoa(network, ids, _, aspect):
    states = torch.cat(bilstm(network.encoder, network.words(ids)), 1)
    term = torch.cat(bilstm(network.term_encoder, network.words(ids[aspect])), 1)
    votes = torch.stack([(term @ state).softmax(0) for state in states]).mean(0)
    weights = sum(vote * (states @ word).softmax(0) for vote, word in zip(votes, term, strict=True))
    return network.output(weights @ states)


def over_graph(layer, found, heads, i):
    near = [j for j in range(len(found)) if i == j or heads[i] == j or heads[j] == i]
    return sum(layer.weight @ found[j] for j in near) / (len(near) + 1) + layer.bias


def over_window(layer, found, _, i):
    near = [j for j in (i - 1, i, i + 1) if 0 <= j < len(found)]
    return sum(layer.weight[:, :, j - i + 1] @ found[j] for j in near) + layer.bias


def gathering(gather):
    def scores(network, ids, heads, aspect):
        found = states = torch.cat(bilstm(network.encoder, network.words(ids)), 1)
        others = len(ids) - len(aspect)
        for layer in network.head.layers:
            found = [
                state * (0 if i in aspect else 1 - distance(i, aspect) / others)
                for i, state in enumerate(found)
            ]
            found = [gather(layer, found, heads, i).relu() for i in range(len(ids))]
        weights = sum(states @ found[i] for i in aspect).softmax(0)
        return network.head.output(weights @ states)

    return scores


def iog(network, ids, _, aspect):
    words = network.words(ids)
    left_in, left_out = bilstm(network.left, words[: aspect.stop])
    right_out, right_in = bilstm(network.right, words[aspect.start :])
    rows = []
    for i, whole in enumerate(torch.cat(bilstm(network.encoder, words), 1)):
        sides, j = [], i - aspect.start
        if i < aspect.stop:
            sides.append(torch.cat([left_in[i], left_out[i]]))
        if j >= 0:
            sides.append(torch.cat([right_in[j], right_out[j]]))
        rows.append(network.output(torch.cat([sum(sides) / len(sides), whole])))
    return torch.stack(rows)


def encoded(network, ids, segments=None):
    segments = None if segments is None else segments[None]
    return network.encoder(ids[None], token_type_ids=segments).last_hidden_state[0]


def concatenating(attention, queries, keys):
    w = torch.cat([attention.key_score.weight[0], attention.query_score.weight[0]])
    rows = []
    for query in attention.query(queries):
        heads = []
        for q, k in zip(query.chunk(HEADS), attention.key(keys).chunk(HEADS, 1), strict=True):
            scores = torch.stack([(torch.cat([key, q]) @ w).tanh() for key in k])
            heads.append(scores.softmax(0) @ k)
        rows.append(attention.join(torch.cat(heads)))
    return torch.stack(rows)


def aen(network, ids, _, aspect):
    sentence, term = encoded(network, ids), encoded(network, ids[aspect])
    inward, across, joint = network.attention
    context = network.pointwise[0](concatenating(inward, sentence, sentence))
    target = network.pointwise[1](concatenating(across, term, sentence))
    specific = concatenating(joint, target, context)
    return network.output(torch.cat([context.mean(0), target.mean(0), specific.mean(0)]))


def as_pair(ids, aspect):
    return torch.cat([ids, ids[aspect]]), torch.tensor([0] * len(ids) + [1] * len(aspect))


def lcf(network, ids, _, aspect):
    whole = encoded(network, *as_pair(ids, aspect))
    local = torch.zeros_like(whole)
    for i, state in enumerate(encoded(network, ids)):
        local[i] = state * (1 - max(0, distance(i, aspect) - 3) / len(ids))
    states = network.join(torch.cat([local, whole], 1))
    return network.output(network.attention(states, states, states)[0][0].tanh())


def recurrent(kind, _):
    return kind((WORDS, SIZE), CLASSES, SIZE, aspect_aware=False)


def over_bert(kind, name):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": SIZE}
    encoder = BertModel(BertConfig(vocab_size=WORDS, hidden_size=SIZE, **sizes))
    return kind(RECIPES[name].architecture, encoder, CLASSES)


def features(name, ids, heads, aspect):
    row = {"input_ids": ids, "sentence_mask": torch.ones_like(ids), "heads": torch.tensor(heads)}
    if name == "lcf-bert":
        row["input_ids"], row["token_type_ids"] = as_pair(ids, aspect)
        row["sentence_mask"] = 1 - row["token_type_ids"]
    return row | {
        "attention_mask": torch.ones_like(row["input_ids"]),
        "aspect_ids": ids[aspect],
        "aspect_mask": torch.ones_like(ids[aspect]),
        "aspect_span": torch.tensor([aspect.start, aspect.stop]),
        "word_tokens": torch.arange(len(ids)),
    }


BASELINES = {
    "memnet": (recurrent, MemNet, memnet),
    "aoa": (recurrent, AOA, aoa),
    "asgcn": (recurrent, ASGCN, gathering(over_graph)),
    "ascnn": (recurrent, ASCNN, gathering(over_window)),
    "iog": (recurrent, IOG, iog),
    "aen-bert": (over_bert, AEN, aen),
    "lcf-bert": (over_bert, LCF, lcf),
}


@pytest.fixture(autouse=True)
def _in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", BASELINES)
@torch.no_grad()
def test_a_baseline_follows_its_equations(name):
    build, kind, equations = BASELINES[name]
    network = build(kind, name).eval()
    for key, parameter in network.named_parameters():  # so that no softmax is flat, or saturated
        if parameter.dim() > 1 and "words" not in key:
            nn.init.normal_(parameter, std=1.5 / parameter.shape[1] ** 0.5)
    examples = [(torch.randint(1, WORDS, (len(heads),)), heads, span) for heads, span in SENTENCES]
    rows = [features(name, *example) for example in examples]
    batch = {key: pad_sequence([row[key] for row in rows], batch_first=True) for key in rows[0]}
    for scores, example in zip(network(**batch), examples, strict=True):
        expected = equations(network, *example)
        torch.testing.assert_close(scores[: len(expected)], expected, rtol=0, atol=1e-10)
