"""Writes the tiny random checkpoints beside this file, and what `transformers` computes with each.

It needs `transformers` 5 and PyTorch. The tests need neither.
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers as hf

HERE = Path(__file__).parent
TEXTS = ["Good films", "", "the café was a dull story!"]
WORDS = ["the", "film", "was", "a", "story", "bad", "dull", "good", "fine", "cafe", "query", ":"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"intermediate_size": 8, "max_position_embeddings": 32, **SIZES}


def word_pieces(kind, **options):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s", "!"]
    return kind({piece: index for index, piece in enumerate(pieces)}, **options)


def byte_pairs():
    empty = hf.RobertaTokenizer()
    texts = [" ".join(WORDS)] * 2
    return empty.train_new_from_iterator([texts], 300, show_progress=False)


def unigrams():
    special = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces = [f"▁{word}" for word in WORDS] + list("▁Gacdfos!é")
    scored = [(piece, -1 - index / 7) for index, piece in enumerate(pieces)]
    return hf.XLMRobertaTokenizer([*special, *scored, ("<mask>", 0.0)])


def saved(name, model):
    torch.manual_seed(0)
    for key, weight in model.named_parameters():  # Large enough for every setting to matter.
        is_gain = "norm" in key.lower() and key.endswith("weight")
        weight.data = torch.randn_like(weight) * (0.01 if "projection" in key else 0.4) + is_gain
    model.save_pretrained(HERE / name)
    return model.base_model.eval()


def text(name, tokenizer, kind, config, **options):
    model = saved(name, kind(kind.config_class(vocab_size=len(tokenizer), **config), **options))
    tokenizer.save_pretrained(HERE / name)
    given = tokenizer(TEXTS, padding=True, return_tensors="pt")
    features = model(**given).last_hidden_state * given.attention_mask[..., None]
    return {"ids": tokenizer(TEXTS).input_ids, "features": features.tolist()}


def image(name, model, side, mean, deviation):
    pixels = np.random.default_rng(0).integers(0, 256, (1, side, side, 3))
    given = torch.tensor((pixels / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
    return {"features": saved(name, model)(given).last_hidden_state.tolist()}


with torch.no_grad():
    unusual = {"hidden_act": "relu", "layer_norm_eps": 0.01, "type_vocab_size": 1}
    distil = {"dim": 8, "hidden_dim": 8, "n_layers": 2, "n_heads": 2, "max_position_embeddings": 32}
    cased = word_pieces(hf.DistilBertTokenizer, do_lower_case=False)
    bert = word_pieces(hf.BertTokenizer)
    vit = hf.ViTConfig(image_size=8, patch_size=4, intermediate_size=8, **SIZES)
    dinov2 = hf.Dinov2Config(image_size=392, patch_size=56, **SIZES | {"hidden_size": 4})
    expected = {
        "bert": text("bert", bert, hf.BertModel, TEXT, add_pooling_layer=False),
        "bert-relu": text("bert-relu", bert, hf.BertForSequenceClassification, TEXT | unusual),
        "distilbert": text("distilbert", cased, hf.DistilBertModel, distil),
        "roberta": text("roberta", byte_pairs(), hf.RobertaModel, TEXT),
        "xlm-roberta": text("xlm-roberta", unigrams(), hf.XLMRobertaModel, TEXT),
        "vit": image("vit", hf.ViTModel(vit), 8, 0.5, 0.5),
        "dinov2": image(
            "dinov2", hf.Dinov2Model(dinov2), 224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        ),
    }
for name, found in expected.items():
    found["features"] = np.round(found["features"], 6).tolist()
    (HERE / name / "expected.json").write_text(json.dumps(found) + "\n")
