"""Tiny Transformers folders, as `save_pretrained` writes them. Nothing is downloaded."""

import json
import warnings

import torch

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very", "slow"]
_SIZES = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_TEXT = {"vocab_size": len(WORDS), "hidden_size": 16, "max_position_embeddings": 40, **_SIZES}
_MODELS = {
    "encoder": ("BertModel", _TEXT),
    "classifier": (
        "BertForSequenceClassification",
        _TEXT | {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}},
    ),
    "causal": (
        "GPT2LMHeadModel",
        {"vocab_size": len(WORDS), "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 40},
    ),
    "image": ("ViTModel", {"hidden_size": 16, "image_size": 16, "patch_size": 8, **_SIZES}),
    "speech": (
        "WhisperModel",
        {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 10}
        | {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_mel_bins": 8},
    ),
}


def save_folder(folder, kind, seed=0, **changes):
    """Returns the model, for the outputs that are expected of the folder."""
    import transformers

    name, settings = _MODELS[kind]
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        model_class = getattr(transformers, name)
        model = model_class(model_class.config_class(**settings | changes)).eval()
        model.save_pretrained(folder)
    if kind in ("encoder", "classifier"):
        (folder / "vocab.txt").write_text("\n".join(WORDS))
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    if kind == "encoder":
        parts = ("Transformer", "Pooling", "Normalize")
        modules = [{"type": f"sentence_transformers.models.{part}"} for part in parts]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return model


def write_reviews(path, rows=30):
    """Row n has n words, to which the tokenizer adds two tokens."""
    lines = (
        {"text": " ".join(WORDS[5 + word % 6] for word in range(n)), "label": "positive"}
        for n in range(1, rows + 1)
    )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path
