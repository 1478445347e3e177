"""The layer and the cell inside a model that transformers builds and loads."""

import inspect

import pytest
import torch
from torch import nn

from aalstm_cuda import AALSTM, AALSTMCell

from ..helpers.problems import TOLERANCE, assert_same

transformers = pytest.importorskip("transformers")

HIDDEN = 64
BOUND = HIDDEN**-0.5
CONFIG = transformers.BertConfig(
    vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
MODULES = {
    "layer": (lambda: AALSTM(8, HIDDEN, 2, aspect_size=8), lambda: nn.LSTM(8, HIDDEN, 2)),
    "cell": (lambda: AALSTMCell(8, HIDDEN, aspect_size=8), lambda: nn.LSTMCell(8, HIDDEN)),
}
each_module = pytest.mark.parametrize(("ours", "torchs"), MODULES.values(), ids=MODULES)


def bert_with(make, initialise=lambda module: None):
    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.rnn = transformers.BertModel(config), make()
            self.post_init()

        def _init_weights(self, module):
            super()._init_weights(module)
            if module is self.rnn:
                initialise(module)

    return Model


def assert_fresh(parameter):
    assert parameter.abs().max() <= BOUND
    assert parameter.std().item() == pytest.approx(BOUND / 3**0.5, rel=0.25)


def assert_holds(module, state):
    own = module.state_dict()
    assert all(torch.equal(own[name], value) for name, value in state.items())


@each_module
def test_a_plain_checkpoint_leaves_fresh_weights(ours, torchs, tmp_path):
    transformers.BertModel(CONFIG).save_pretrained(tmp_path)
    for parameter in bert_with(ours).from_pretrained(tmp_path).rnn.parameters():
        assert_fresh(parameter)


@each_module
@pytest.mark.parametrize("saved_ours", [False, True])
def test_only_what_a_checkpoint_lacks_is_drawn(ours, torchs, saved_ours, tmp_path):
    saved = bert_with(ours if saved_ours else torchs)(CONFIG)
    saved.save_pretrained(tmp_path)
    loaded, state = bert_with(ours).from_pretrained(tmp_path).rnn, saved.rnn.state_dict()
    assert_holds(loaded, state)
    for name, parameter in loaded.named_parameters():
        if name not in state:
            assert_fresh(parameter)


@pytest.mark.gpu
def test_a_checkpoint_is_loaded_straight_onto_a_gpu(tmp_path):
    pytest.importorskip("accelerate")  # for device_map
    saved = bert_with(lambda: nn.LSTM(8, HIDDEN))(CONFIG)
    saved.save_pretrained(tmp_path)
    kind = bert_with(lambda: AALSTM(8, HIDDEN))
    layer = kind.from_pretrained(tmp_path, device_map="cuda", use_kernels=False).rnn
    assert_fresh(layer.weight_ha_l0)
    x = torch.randn(3, 2, 8)
    assert_same(layer(x.cuda(), aspect=None), saved.rnn(x), TOLERANCE[torch.float32])


def test_the_models_own_initialisation_stands(tmp_path):
    def open_forget_gate(layer):
        layer.bias_ih_l0.data[HIDDEN : 2 * HIDDEN] = 1
        nn.init.zeros_(layer.weight_ha_l0)

    transformers.BertModel(CONFIG).save_pretrained(tmp_path)
    layer = bert_with(lambda: AALSTM(8, HIDDEN), open_forget_gate).from_pretrained(tmp_path).rnn
    assert layer.bias_ih_l0[HIDDEN : 2 * HIDDEN].eq(1).all()
    assert not layer.weight_ha_l0.any()
    assert_fresh(layer.bias_ih_l0[2 * HIDDEN :])


def test_a_model_from_the_meta_device_is_filled_by_init_weights():
    with torch.device("meta"):
        model = bert_with(lambda: AALSTM(8, HIDDEN))(CONFIG)
    model.to_empty(device="cpu").init_weights()
    for parameter in model.rnn.parameters():
        assert_fresh(parameter)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_trained_layer_keeps_its_weights_in_a_new_model(device):
    state, layer = AALSTM(8, HIDDEN).state_dict(), AALSTM(8, HIDDEN, device=device)
    layer.to_empty(device="cpu").load_state_dict(state)
    assert_holds(bert_with(lambda: layer)(CONFIG).rnn, state)


def test_looking_at_a_layer_draws_nothing():
    layer = AALSTM(8, HIDDEN, device="meta").to_empty(device="cpu")
    nn.init.ones_(layer.weight_hh_l0)
    inspect.getmembers(layer)
    assert layer.weight_hh_l0.eq(1).all()
