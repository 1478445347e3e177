"""A pretrained encoder, one pooled vector and a head, as a model of transformers."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from ..errors import InputError, quote, quote_all
from ..nn.pooling import masked_mean
from ..text.labels import label_name
from . import DESCRIPTION_FILE, MODEL_TYPE, PREVIOUS_FOLDER, pretrained
from .config import AspectConfig, ClassifierTask
from .encoding import Preprocessor
from .formats import MARKERS, Format, Head, Layout, Pooling, Tokenizer
from .layers import make_head, run_encoder
from .pretrained import NO_CODE

_WHERE_FROM = "cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token"


class AspectClassifier(PreTrainedModel):  # type: ignore[misc]
    """Labels an aspect with any encoder, in any of the papers' formats. It works under `Trainer`.

    Make one with `from_encoder` or `from_pretrained`. It carries its `tokenizer`, and
    `save_pretrained` keeps that with the format and the labels, so `aalstm_absa.load` and the
    `aalstm` command can open the folder.

    Shape:
        - `input_ids`, `attention_mask`, `pooling_mask` and `token_type_ids`: (batch, tokens), as
          `Collator` makes them from the results of `preprocess`.
        - `inputs_embeds`: (batch, tokens, hidden size), in place of `input_ids`.
        - `labels`: (batch), the classes' indices.
        - The result has `logits`, (batch, num_labels), and with `labels`, the mean `loss`.
          Its `hidden_states` and `attentions`, if you ask for them, are the encoder's.

    Example:
        >>> from aalstm_absa import Collator
        >>> name, labels = "google/bert_uncased_L-2_H-128_A-2", ["negative", "positive"]
        >>> model = AspectClassifier.from_encoder(name, labels=labels, format="aabert2")
        >>> row = model.preprocess({"text": "Good tea", "aspect": "tea", "label": "positive"})
        >>> model(**Collator(model.tokenizer)([row])).logits.shape
        torch.Size([1, 2])
    """

    config_class = AspectConfig
    base_model_prefix = "encoder"
    # The encoder says which of these it has.
    supports_gradient_checkpointing = _supports_sdpa = _supports_flash_attn = True

    def __init__(
        self, config: AspectConfig, encoder: Any = None, tokenizer: Tokenizer = None
    ) -> None:
        """Without `encoder`, every weight is random. One that is given keeps its weights."""
        config.check()
        super().__init__(config)
        self.encoder = encoder or AutoModel.from_config(config.encoder_config, **NO_CODE)
        config.encoder_config, self.tokenizer = self.encoder.config, tokenizer
        size = config.encoder_config.hidden_size
        self.head = make_head(config, size, size, config.num_labels)
        for module in self.modules() if encoder else ():
            module._is_hf_initialized = True  # or post_init would draw its weights again
        self.post_init()

    @classmethod
    def from_encoder(
        cls,
        encoder: str | PathLike[str],
        *,
        labels: Sequence[str],
        format: Format = "aabert3",
        pooling: Pooling = "pool",
        head: Head = "linear",
        task: ClassifierTask = "term",
        max_length: int = 128,
        dropout: float = 0.3,
    ) -> "AspectClassifier":
        """A new head on a pretrained encoder, which is a Hugging Face name or a folder.

        `labels` names the classes in order. The other keywords are those of `aalstm train`.
        """
        names = [str(label) for label in ([labels] if isinstance(labels, str) else labels)]
        if not 2 <= len(names) == len(set(map(label_name, names)) - {""}):
            raise InputError(f"the labels are {quote_all(names)}, expected two or more that differ")
        settings = {"format": format, "pooling": pooling, "head": head, "dropout": dropout}
        config = AspectConfig.of(names, task=task, max_input_length=max_length, **settings)
        config.check()  # before anything is downloaded
        config.encoder_name = name = str(encoder)
        tokenizer, module, limit = pretrained.load_encoder(name, format, max_length)
        config.max_input_length = limit
        model: AspectClassifier = cls(config, module, tokenizer).eval()
        return model

    @classmethod
    def from_pretrained(cls, name: str | PathLike[str], /, **options: Any) -> Any:
        """Opens what `save_pretrained` wrote, or a transformer classifier of `aalstm train`."""
        folder, source = Path(name, options.get("subfolder", "")), str(name)
        where = {key: options[key] for key in _WHERE_FROM if key in options}
        if is_ours := (folder / DESCRIPTION_FILE).exists() or (folder / PREVIOUS_FOLDER).exists():
            from .. import load

            if not isinstance(own := load(folder).network, AspectClassifier):
                raise InputError(f"{name}: its network is no AspectClassifier; use load()")
            if options.get("config") is None:  # then the options may change the saved one
                options["return_unused_kwargs"] = True
                config, options = AspectConfig.from_dict(own.config.to_dict(), **options)
                options["config"] = config
            tokenizer, options["state_dict"] = own.tokenizer, own.state_dict()
        else:
            if folder.is_dir():
                pretrained.check_encoder_files(folder)
            kind = AspectConfig.get_config_dict(name, **where)[0].get("model_type")
            if kind != MODEL_TYPE:
                raise InputError(f"{name}: holds a {quote(kind)} model; use from_encoder")
            with pretrained.loading(source, "model"):
                pretrained.refuse_pickles(source, options.get("variant"), **where)
                tokenizer = AutoTokenizer.from_pretrained(name, **where, **NO_CODE)
        given = {"tokenizer": tokenizer, "use_kernels": False, **NO_CODE, **options}
        given |= {"use_safetensors": True, "output_loading_info": True}
        model, found = super().from_pretrained(None if is_ours else name, **given)
        wrong = {*found["missing_keys"], *found["unexpected_keys"]}
        if wrong and not options.get("ignore_mismatched_sizes"):
            raise InputError(f"{name}: its files do not agree on the weight {min(wrong)}")
        return (model, found) if options.get("output_loading_info") else model

    def save_pretrained(self, save_directory: str | PathLike[str], **options: Any) -> None:
        """Saves the weights, the configuration and the tokenizer."""
        folder, is_main = Path(save_directory), options.get("is_main_process", True)
        if (folder / DESCRIPTION_FILE).exists():  # whose weights have the same name
            raise InputError(f"{folder}: holds a model of aalstm train; choose another folder")
        if self.tokenizer and is_main:
            self.tokenizer.save_pretrained(folder)  # first, since the rest may be pushed
        super().save_pretrained(save_directory, **options)
        if is_main:  # transformers removes old shards, but not their index, or an old single file
            single, index = pretrained.weight_files(options.get("variant"))
            is_sharded = any(folder.glob(f"{Path(single).stem}-?????-of-?????.safetensors"))
            (folder / (single if is_sharded else index)).unlink(missing_ok=True)

    @property
    def preprocess(self) -> Preprocessor:
        """A function from a row, or a batch of rows, to this model's inputs, for `Dataset.map`."""
        config = self.config
        layout = Layout(self.tokenizer, config.format, config.pooling, config.max_input_length)
        return Preprocessor(layout, config.labels, config.task)

    @can_return_tuple  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pooling_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> SequenceClassifierOutput:
        if pooling_mask is None:
            advice = 'use model.preprocess, or pipeline("aspect-classification")'
            raise TypeError(f"a tokenizer alone gives no pooling_mask, and no format; {advice}")
        batch = {"input_ids": input_ids, "attention_mask": attention_mask}
        batch["token_type_ids"] = token_type_ids
        options = {"position_ids": position_ids, "inputs_embeds": inputs_embeds}
        asked = {"output_attentions": output_attentions}
        asked["output_hidden_states"] = output_hidden_states
        asked = {key: getattr(self.config, key) if on is None else on for key, on in asked.items()}
        output = run_encoder(self.encoder, batch, **options, **asked)
        logits = self.head(masked_mean(output.last_hidden_state, pooling_mask))
        if self.training and (unused := output.get("pooler_output")) is not None:
            logits = logits + unused[:, :0].sum()  # zero, but DDP awaits a gradient for each weight
        loss = None if labels is None else cross_entropy(logits.float(), labels)
        return SequenceClassifierOutput(loss, logits, output.hidden_states, output.attentions)

    def __setattr__(self, name: str, value: Any) -> None:
        """PEFT sets `peft_config` once it has frozen the model."""
        super().__setattr__(name, value)
        for adapter, config in value.items() if name == "peft_config" else ():
            if not config.inference_mode and "head" not in (config.modules_to_save or ()):
                self._train_new_weights(adapter, config)

    def _train_new_weights(self, adapter: str, config: Any) -> None:
        """PEFT knows a head only by the names of transformers' own, and knows no markers."""
        from peft.utils import set_additional_trainable_modules

        for name, layer in self.head.named_children():  # "all-linear" has adapted these too
            setattr(self.head, name, getattr(layer, "base_layer", layer))
        config.modules_to_save = [*(config.modules_to_save or ()), "head"]
        if self.config.format == "marker" and not getattr(config, "trainable_token_indices", True):
            config.trainable_token_indices = self.tokenizer.convert_tokens_to_ids(MARKERS)
        set_additional_trainable_modules(self, config, self.config.to_dict(), adapter)


AutoConfig.register(MODEL_TYPE, AspectConfig)
AutoModelForSequenceClassification.register(AspectConfig, AspectClassifier)
