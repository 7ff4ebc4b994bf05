"""An export computes what the trained model did, in the base's class and the precision asked."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForMultimodalLM

import rewardsmith
from rewardsmith.core.resolver import open_model
from tests.compatibility.store import ITS_FOLDER, RELEASES, replace_in_files
from tests.export.conftest import logits_of, save_base, train
from tests.tiny import tiny_model, tiny_tokenizer

EXACTLY = {"precision": "float32", "fast": False}


def plain(folder, kind=AutoModelForCausalLM):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


def assert_exports_exactly(name, out="exact"):
    rewardsmith.export(name, out)
    trained = logits_of(open_model(name, **EXACTLY).model)
    torch.testing.assert_close(logits_of(plain(out)), trained, atol=2e-4, rtol=0)
    return trained


def weights_of(folder):
    return load_file(Path(folder, "model.safetensors"))


def test_an_adapter_is_merged_in_float32_and_rounded_once():
    train({"name": "base", "lora": {"rank": 2, "alpha": 4}})
    assert rewardsmith.export("run", "out", precision="base").merged
    base, adapter = weights_of("base"), load_file("run/model/adapter_model.safetensors")
    found, changed = weights_of("out"), 0
    assert found.keys() == base.keys()
    for name, weight in base.items():
        a, b = (f"base_model.model.{name}".replace("weight", f"lora_{x}.weight") for x in "AB")
        change = adapter[b] @ adapter[a] * 2 if a in adapter else 0
        assert torch.equal(found[name], (weight.float() + change).bfloat16())
        changed += not torch.equal(found[name], weight)
    assert changed == 14
    assert plain("out").dtype == torch.bfloat16


def test_by_default_no_trained_weight_is_rounded():
    train()
    rewardsmith.export("run", "out")
    torch.testing.assert_close(weights_of("out"), weights_of("run/model"), atol=0, rtol=0)


def test_a_chain_of_runs_keeps_the_first_models_precision_and_defaults():
    train()
    train("run", "second")
    shutil.copytree("second/model", "copy")
    for gone in ("base", "run", "second"):
        shutil.rmtree(gone)
    rewardsmith.export("copy", "out", precision="base")
    trained = weights_of("copy")
    assert all(torch.equal(w, trained[name].bfloat16()) for name, w in weights_of("out").items())
    defaults = plain("out").generation_config
    assert (defaults.do_sample, defaults.temperature, defaults.eos_token_id) == (True, 0.6, [1, 2])


@pytest.mark.parametrize("rank", [0, 2])
def test_a_checkpoint_exports_in_its_run_and_away_from_it(rank):
    train({"name": "base", "lora": {"rank": rank}})
    first = assert_exports_exactly("run/checkpoints/step-000001")
    assert not torch.allclose(first, assert_exports_exactly("run", "last"), atol=0.01)
    shutil.move("run/checkpoints/step-000001", "kept")
    shutil.rmtree("run")
    assert torch.equal(assert_exports_exactly("kept", "moved"), first)


def test_an_unfinished_adapter_finds_the_model_that_its_stages_made():
    warm_up = {"method": "sft", "steps": 1, "model": {"lora": {"rank": 0}}}
    train({"name": "base", "lora": {"rank": 2}}, stages={"warm-up": warm_up})
    finished = assert_exports_exactly("run")
    shutil.rmtree("run/model")
    assert torch.equal(assert_exports_exactly("run/checkpoints/step-000002", "again"), finished)
    assert (
        rewardsmith.export("run/checkpoints/step-000002", "out", precision="base").precision
        == "bfloat16"
    )


def test_a_model_given_in_python_keeps_its_precision_and_its_checkpoints_open():
    train({"name": AutoModelForCausalLM.from_pretrained("base")})
    assert rewardsmith.export("run", "out", precision="base").precision == "bfloat16"
    finished = assert_exports_exactly("run")
    shutil.rmtree("run/model")
    assert torch.equal(assert_exports_exactly("run/checkpoints/step-000002", "again"), finished)


def test_an_adapter_joins_the_4_bit_values_that_it_was_trained_on():
    save_base("wide", hidden_size=64, intermediate_size=128, head_dim=16)
    train({"name": "wide", "quantization": "4bit", "lora": {"rank": 2}})
    assert_exports_exactly("run")
    assert "quantization_config" not in json.loads(Path("exact/config.json").read_text())
    assert weights_of("exact").keys() == weights_of("wide").keys()


@pytest.mark.parametrize(
    ("targets", "stays_tied"), [(["q_proj"], True), (["lm_head"], False), (["embed_tokens"], False)]
)
@pytest.mark.filterwarnings("error:Input and output embeddings are no longer tied")
def test_tied_embeddings_come_apart_only_if_the_adapter_changed_one(targets, stays_tied):
    save_base("tied", tie_word_embeddings=True)
    train({"name": "tied", "lora": {"rank": 2, "targets": targets}})
    assert_exports_exactly("run")
    assert plain("exact").config.tie_word_embeddings == stays_tied
    assert ("lm_head.weight" not in weights_of("exact")) == stays_tied


@pytest.mark.parametrize("family", ["gemma3", "qwen3_moe"])
def test_the_class_and_the_names_of_the_tensors_are_the_bases(family):
    save_base("other", family)
    train({"name": "other", "lora": {"rank": 2, "experts": "moe" in family}})
    rewardsmith.export("run", "out", precision="base")
    base, found = (json.loads(Path(at, "config.json").read_text()) for at in ("other", "out"))
    assert (found["architectures"], found["dtype"]) == (base["architectures"], "bfloat16")
    assert {n: w.dtype for n, w in weights_of("out").items()} == {
        n: w.dtype for n, w in weights_of("other").items()
    }
    if family == "gemma3":
        assert plain("out", AutoModelForMultimodalLM).model.vision_tower.dtype == torch.bfloat16
    assert_exports_exactly("run")


@pytest.mark.parametrize("run", ["run", "adapter", "staged"])
def test_what_the_first_version_stored_exports_without_a_lineage(run):
    old = shutil.copytree(RELEASES / "0.1.0", "old")
    replace_in_files(Path(old), ITS_FOLDER, str(Path(old).absolute()))
    defaults = {"eos_token_id": [1, 2], "do_sample": True, "top_k": 7}
    Path("old/base/generation_config.json").write_text(json.dumps(defaults))
    finished = assert_exports_exactly(f"old/{run}")
    assert plain("exact").generation_config.top_k == 7
    shutil.rmtree(f"old/{run}/model")
    last = assert_exports_exactly(f"old/{run}/checkpoints/step-000002", "again")
    assert torch.equal(last, finished)


def test_weights_too_large_for_float16_are_refused():
    model = tiny_model()
    model.model.norm.weight.data[0] = 1e6
    model.save_pretrained("large")
    tiny_tokenizer().save_pretrained("large")
    with pytest.raises(rewardsmith.InputError, match=r"norm\.weight is too large for float16"):
        rewardsmith.export("large", "out", precision="float16")
    assert not any(Path().glob("out*"))
