"""A pretrained encoder, one pooled vector and a head, as a model of transformers."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal

from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_outputs import SequenceClassifierOutput

from ...data.example import Task
from ...data.labels import label_name
from ...errors import InputError, quote, quote_all
from ...nn.pooling import masked_mean
from ..description import (
    DESCRIPTION_FILE,
    ENCODER_FILES,
    ENCODER_FOLDER,
    MODEL_TYPE,
    read_description,
)
from ..inputs.encoding import Preprocessor
from ..inputs.subwords import Tokenizer
from ..inputs.transformer import SubwordInputs
from ..recipes import RECIPES, changed
from ..settings import DEFAULT_ENCODER, Format, Head, Pooling, Transformer, needs_span
from .pretrained import BUILT_IN, NO_CODE, load_encoder, read_encoder
from .transformer import make_head, run_encoder

_WHERE_FROM = "cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token"


class AspectConfig(PreTrainedConfig):  # type: ignore[misc]
    """The encoder's configuration, with the arguments of `AspectClassifier.from_encoder`."""

    model_type = MODEL_TYPE
    sub_configs: ClassVar[dict[str, Any]] = {"encoder_config": AutoConfig}
    has_no_defaults_at_init = True

    encoder_config: Any = None
    encoder_name: str = DEFAULT_ENCODER
    format: str = "aabert3"
    pooling: str = "pool"
    head: str = "linear"
    task: str = "term"
    max_input_length: int = 128  # transformers keeps the name `max_length` for generation
    dropout: float = 0.3

    def __post_init__(self, **keywords: Any) -> None:
        if isinstance(self.encoder_config, dict):
            self.encoder_config = AutoConfig.for_model(**self.encoder_config)
        super().__post_init__(**keywords)

    @classmethod
    def describing(
        cls, architecture: Transformer, encoder_config: Any, labels: Sequence[str], task: Task
    ) -> "AspectConfig":
        return cls(
            encoder_config=encoder_config.to_dict(),
            encoder_name=architecture.encoder,
            **{key: getattr(architecture, key) for key in ("format", "pooling", "head", "dropout")},
            task=task,
            max_input_length=architecture.max_length,
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
        )

    @property
    def labels(self) -> list[str]:
        return [self.id2label[index] for index in range(self.num_labels)]

    @property
    def architecture(self) -> Transformer:
        settings = {key: getattr(self, key) for key in ("format", "pooling", "head", "dropout")}
        settings |= {"encoder": self.encoder_name, "max_length": self.max_input_length}
        return _checked(settings, self.task)


class AspectClassifier(PreTrainedModel):  # type: ignore[misc]
    """Labels an aspect with any encoder, in any of the papers' formats. It works under `Trainer`.

    Make one with `from_encoder` or `from_pretrained`. It carries its `tokenizer`, and
    `save_pretrained` keeps that with the format and the labels, so `aalstm_absa.load` and the
    `aalstm` command can open the folder.

    Shape:
        - `input_ids`, `attention_mask`, `pooling_mask` and `token_type_ids`: (batch, tokens), as
          `Collator` makes them from the results of `preprocess`.
        - `labels`: (batch), the classes' indices.
        - The result has `logits`, (batch, num_labels), and with `labels`, the mean `loss`.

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
        super().__init__(config)
        self.encoder = encoder or AutoModel.from_config(config.encoder_config, **NO_CODE)
        config.encoder_config, self.tokenizer = self.encoder.config, tokenizer
        size = config.encoder_config.hidden_size
        self.head = make_head(config.architecture, size, size, config.num_labels)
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
        task: Literal["term", "category"] = "term",
        max_length: int = 128,
        dropout: float = 0.3,
    ) -> "AspectClassifier":
        """A new head on a pretrained encoder, which is a Hugging Face name or a folder.

        `labels` names the classes in order. The other keywords are those of `aalstm train`.
        """
        names = [str(label) for label in ([labels] if isinstance(labels, str) else labels)]
        if not 2 <= len(names) == len(set(map(label_name, names)) - {""}):
            raise InputError(f"the labels are {quote_all(names)}, expected two or more that differ")
        settings = {"encoder": str(encoder), "format": format, "pooling": pooling, "head": head}
        wanted = _checked(settings | {"max_length": max_length, "dropout": dropout}, task)
        architecture, tokenizer, module = load_encoder(wanted)
        config = AspectConfig.describing(architecture, module.config, names, task)
        model: AspectClassifier = cls(config, module, tokenizer).eval()
        return model

    @classmethod
    def from_pretrained(cls, name: str | PathLike[str], /, **options: Any) -> Any:
        """Opens what `save_pretrained` wrote, or a transformer classifier of `aalstm train`."""
        folder = Path(name, options.get("subfolder", ""))
        if (folder / DESCRIPTION_FILE).is_file():
            found = read_description(folder)
            if (
                not isinstance(own := found.architecture, Transformer)
                or own.family != "transformer"
            ):
                raise InputError(f"{name}: {found.model} is no AspectClassifier; use load()")
            tokenizer, config = read_encoder(folder / ENCODER_FOLDER)
            options["config"] = AspectConfig.describing(own, config, found.labels, found.task)
        else:
            for file in ENCODER_FILES if folder.is_dir() else ():  # or transformers would guess
                if not (folder / file).is_file():
                    raise InputError(f"{folder / file}: is missing")
            where = {key: options[key] for key in _WHERE_FROM if key in options}
            if (
                kind := AspectConfig.get_config_dict(name, **where)[0].get("model_type")
            ) != MODEL_TYPE:
                raise InputError(f"{name}: holds a {quote(kind)} model; use from_encoder")
            tokenizer = AutoTokenizer.from_pretrained(name, **where, **NO_CODE)
        defaults = {"use_safetensors": True, "use_kernels": False, **BUILT_IN}
        return super().from_pretrained(name, tokenizer=tokenizer, **defaults | options)

    def save_pretrained(self, save_directory: str | PathLike[str], **options: Any) -> None:
        """Saves the weights, the configuration and the tokenizer."""
        if Path(save_directory, DESCRIPTION_FILE).exists():  # whose weights have the same name
            raise InputError(
                f"{save_directory}: holds a model of aalstm train; choose another folder"
            )
        if self.tokenizer and options.get("is_main_process", True):
            self.tokenizer.save_pretrained(save_directory)  # first, since the rest may be pushed
        super().save_pretrained(save_directory, **options)

    @property
    def preprocess(self) -> Preprocessor:
        """A function from a row, or a batch of rows, to this model's inputs, for `Dataset.map`."""
        inputs = SubwordInputs(self.tokenizer, self.config.architecture)
        return Preprocessor(inputs, self.config.labels, self.config.task)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        pooling_mask: Tensor,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> SequenceClassifierOutput:
        batch = {"input_ids": input_ids, "attention_mask": attention_mask}
        batch |= {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        states = run_encoder(self.encoder, batch).last_hidden_state
        logits = self.head(masked_mean(states, pooling_mask))
        loss = None if labels is None else cross_entropy(logits.float(), labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)


def _checked(settings: dict[str, Any], task: str) -> Transformer:
    architecture = changed(RECIPES["aabert3-pool"], "", settings, is_built=False).architecture
    assert isinstance(architecture, Transformer)
    if architecture.pooling is None:
        raise InputError("the pooling is None, expected one of cls, pool, sep, aspect")
    if task not in ("term", "category"):
        raise InputError(f"the task is {quote(task)}, expected term or category")
    if task == "category" and needs_span(architecture):
        raise InputError("'marker' and 'aspect' need a span, which a category does not have")
    return architecture


AutoConfig.register(MODEL_TYPE, AspectConfig)
AutoModelForSequenceClassification.register(AspectConfig, AspectClassifier)
