"""The input formats and `AspectClassifier`. They need only torch and transformers."""

MODEL_TYPE = "aspect-classifier"  # in the config.json of `AspectClassifier.save_pretrained`
ENCODER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
# By these, a folder of `aalstm train` is known.
DESCRIPTION_FILE = "model.json"
PREVIOUS_FOLDER = ".aalstm-previous"  # a copy of the model that a save is replacing
