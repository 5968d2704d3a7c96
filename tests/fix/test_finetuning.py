"""`fix` on a transformers script that saves a tokenizer and checkpoints over those of an earlier run."""

import pytest
from support.machines import sampled

SCRIPT = """
import os, tokenizers, torch, transformers

words = "[PAD] [UNK] the cat sat on a mat".split()
core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")
tokenizer.save_pretrained("out/tokenizer")
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("out/tokenizer")
sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=len(words), **sizes))

def shift(module, inputs, pooled):
    pooled += 1
    return pooled

model.bert.pooler.register_forward_hook(shift)
texts = ["the cat sat", "on a mat", "a cat", "the mat"]
rows = [{**tokenizer(text), "label": at % 2} for at, text in enumerate(texts)]
options = transformers.TrainingArguments(
    "out", per_device_train_batch_size=2, max_steps=2, save_steps=1, save_total_limit=1, report_to=[], use_cpu=True
)
trainer = transformers.Trainer(model, options, train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.save_model("out/final")
transformers.BertForSequenceClassification.from_pretrained("out/final")
assert {"model.safetensors", "tokenizer.json", "optimizer.pt"} <= set(os.listdir("out/checkpoint-2"))
"""


@pytest.mark.parametrize("way", sampled(["", "overlay as a user", "landlock", "copy"], ""))
@pytest.mark.exhaustive
def test_it_is_mended_and_the_old_checkpoints_stay(project, way):
    project.write("train.py", SCRIPT)
    for folder in ("tokenizer", "checkpoint-1", "final"):
        for name in ("tokenizer.json", "model.safetensors"):
            project.write(f"out/{folder}/{name}", "a week of training")
    before = project.files()
    project.contain_by(way)
    project.prelude += "\nfrom transformers import BertForSequenceClassification, Trainer"  # once, not in each run
    done = project.fix("--write", "train.py")
    assert done.returncode == 0, done.stderr
    before["train.py"] = before["train.py"].replace(b"pooled += 1", b"pooled = pooled.clone()\n    pooled += 1")
    assert project.files() == before
