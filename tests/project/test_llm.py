"""examples/llm against transformers: tiny random models of each kind, and one real model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import islice

import gguf
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import transformers

import harness
import tilec
from drivers.test_vulkan import on_lavapipe

sys.path.insert(0, str(harness.ROOT / "examples" / "llm"))
import checkpoint
import generate
from llama import Llama, Sampler
from text import Text

# Importing transformers takes seconds, so only one worker does it.
pytestmark = [pytest.mark.unsanitized, pytest.mark.xdist_group("llm")]

TINY = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 48,
}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
KINDS = {
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA3},
    "mistral": {"sliding_window": 9, "rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
}
TOKENS = np.random.default_rng(0).integers(3, 96, 41).tolist()


def make_tiny(kind, folder):
    """Saves a model in bf16 and in shards, and gives it in f64."""
    torch = harness.package("torch")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, eos_token_id=None, **TINY, **KINDS[kind])
    peer = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, tensor in peer.requires_grad_(False).named_parameters():
        tensor.normal_(float("norm" in name), 0.2)
    peer.save_pretrained(folder, max_shard_size="50KB")

    vocabulary = {f"w{i}": i for i in range(96)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return peer.double().eval()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return folder, make_tiny("llama", folder)


def load(folder, device="cpu", dtype=tilec.f32, **options):
    config = checkpoint.Config.parse(checkpoint.read_json(folder / "config.json"))
    return Llama(config, checkpoint.Weights(folder), tilec.device(device), dtype, **options)


def peers_logits(peer, tokens):
    torch = harness.package("torch")
    torch.set_num_threads(1)  # on a busy machine, more would only spin
    with torch.no_grad():
        return peer(torch.tensor([tokens])).logits[0].numpy()


def peers_tokens(peer, prompt, count):
    torch = harness.package("torch")
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    return peer.generate(ids, attention_mask=ids >= 0, **options)[0, len(prompt) :].tolist()


def assert_logits(logits, expected, tolerance=1e-4):
    assert np.all(np.abs(logits - expected) <= tolerance * np.abs(expected).max(-1, keepdims=True))


def check_logits(model, peer, tolerance=1e-4):
    """A padded chunk, a single token, a whole chunk and a padded one, and a chunk and one token."""
    expected = peers_logits(peer, TOKENS)
    for end in (3, 4, 24, 41):
        assert_logits(model.feed(TOKENS[model.length : end]).numpy(), expected[end - 1], tolerance)


# ---- Tiny models ----


@pytest.mark.parametrize("kind", KINDS)
def test_each_architecture(kind, tmp_path):
    peer = make_tiny(kind, tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    check_logits(load(tmp_path, "ref", chunk=16), peer)


@pytest.mark.devices("sim:sm_90a", "gpu")
@pytest.mark.parametrize(("dtype", "tolerance"), [(tilec.f16, 2**-6), (tilec.bf16, 2**-3)])
def test_narrow_types(device, tiny, dtype, tolerance):
    folder, peer = tiny
    check_logits(load(folder, device.name, dtype, chunk=16), peer, tolerance)


@pytest.mark.parametrize(("kind", "format"), [("llama", "q4_0"), ("qwen2", "q8_0")])
def test_quantised_weights(kind, format, tmp_path):
    peer = make_tiny(kind, tmp_path)
    for name, tensor in peer.named_parameters():
        if tensor.ndim == 2:
            blocks = gguf.GGMLQuantizationType[format.upper() if "layers" in name else "Q8_0"]
            values = tensor.numpy()
            values[...] = gguf.dequantize(gguf.quantize(np.float32(values), blocks), blocks)
    check_logits(load(tmp_path, "ref", format=format, chunk=16), peer)


def test_the_context_fills_and_can_be_used_again(tiny):
    folder, peer = tiny
    model = load(folder, "ref", chunk=16)
    assert list(model.generate(TOKENS, Sampler())) == peers_tokens(peer, TOKENS, 8)
    for tokens, message in (([1], "49 tokens do not fit a context of 48"), ([], "at least one")):
        with pytest.raises(ValueError, match=message):
            model.feed(tokens)
    model.length = 0
    with pytest.raises(ValueError, match="from 0 to 95"):
        model.feed([5, 96])
    check_logits(model, peer)


def test_a_few_tokens_on_lavapipe(tiny):
    folder, peer = tiny
    words = [sys.executable, generate.__file__, "w7 w8 w9", "--model", folder, "--device=vulkan"]
    words += ["--type=f32", "--tokens=6", "--chunk=2"]
    done = subprocess.run(words, env=on_lavapipe(), capture_output=True, text=True, check=False)
    assert done.stdout.split() == [f"w{i}" for i in peers_tokens(peer, [7, 8, 9], 6)], done.stderr
    assert "vulkan:0: 3 tokens read" in done.stderr


def test_the_manuals_commands(tiny, capsys):
    commands = re.findall(r"generate\.py (.*)", harness.ROOT.joinpath("docs/llm.md").read_text())
    assert commands
    for command in commands:
        words = [*shlex.split(command), "--model", str(tiny[0]), "--device=ref", "--tokens=5"]
        assert generate.main(words) == 0
        assert len(capsys.readouterr().out.split()) == 5


def test_the_c_locale_and_a_reader_that_leaves(tiny):
    words = [sys.executable, generate.__file__, "Grüße", "--model", tiny[0], "--device=ref"]
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_draws_follow_the_softmax_of_the_likeliest():
    logits = tilec.asarray(np.float32([[0, 2, -1, 1, 3]]), device="ref")
    sampler = Sampler(temperature=2, top=3, seed=0)
    counts = np.bincount([sampler.choose(logits) for _ in range(500)], minlength=5)
    weights = np.exp(np.array([-np.inf, 2, -np.inf, 1, 3]) / 2)
    expected = 500 * weights / weights.sum()
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))


# ---- Files ----


def test_the_older_form_of_rope_scaling(tiny):
    newer = checkpoint.read_json(tiny[0] / "config.json")
    older = {name: value for name, value in newer.items() if name != "rope_parameters"}
    scaling = {name: value for name, value in LLAMA3.items() if name != "rope_theta"}
    older |= {"rope_theta": 500, "rope_scaling": scaling}
    harness.assert_same(*(checkpoint.Config.parse(each).frequencies for each in (older, newer)))


def without_shards(tiny, folder, change):
    """A copy of the tiny model in one file, beside the index of shards that are gone."""
    shutil.copytree(tiny[0], folder)
    tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= safetensors.numpy.load_file(shard)
        shard.unlink()
    safetensors.numpy.save_file(change(tensors), folder / "model.safetensors", {"format": "pt"})
    return folder


EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"
TIED = {
    "another_head": lambda old: old | {HEAD: old[EMBEDDINGS][::-1].copy()},
    "an_equal_head": lambda old: old | {HEAD: old[EMBEDDINGS].copy()},
    "only_the_head": lambda old: {HEAD if k == EMBEDDINGS else k: v for k, v in old.items()},
    "no_prefix": lambda old: {k.removeprefix("model."): v for k, v in old.items()},
}


@pytest.mark.parametrize("stored", TIED)
def test_tied_weights_are_read_as_by_transformers(tiny, tmp_path, stored):
    folder = without_shards(tiny, tmp_path / "model", TIED[stored])
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder).double()
    model = load(folder, "ref", chunk=4)
    assert_logits(model.feed(TOKENS[:4]).numpy(), peers_logits(peer, TOKENS[:4])[-1])
    assert (model.head is model.embeddings) == (stored != "another_head")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model_type": "qwen3", "hidden_size": 1024}, {"head_size": 128, "eps": 1e-6}),
        ({"model_type": "mistral"}, {"groups": 8, "window": 4096}),
        ({"model_type": "mistral", "sliding_window": None}, {"window": 0}),
        ({"model_type": "mistral", "layer_types": ["full_attention"] * 32}, {"window": 0}),
    ],
)
def test_what_config_json_leaves_out_has_the_architectures_default(settings, expected):
    assert expected.items() <= vars(checkpoint.Config.parse(settings)).items()


def refusal(capsys, folder, *options):
    assert generate.main(["w1", "--model", str(folder), "--device=ref", *options]) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma2"}, "model_type is 'gemma2', not one of ('llama',"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"mlp_bias": True}, "mlp_bias is set"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is set"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "the rope scaling is 'yarn'"),
        ({"rope_parameters": {"rope_type": "linear"}}, "'factor'"),
        ({"hidden_size": "wide"}, "config.json is not valid"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types has more"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is set"),
        ({"tie_word_embeddings": False}, "the weights lack lm_head.weight"),
        ({"intermediate_size": 128}, "is (96, 64), but config.json implies (128, 64)"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_what_is_not_supported_is_named(tiny, tmp_path, capsys, changes, message):
    path = shutil.copytree(tiny[0], tmp_path / "model") / "config.json"
    path.write_text(json.dumps(checkpoint.read_json(path) | changes))
    assert message in refusal(capsys, path.parent)


@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "model-00002*", "*.index.*"])
def test_a_damaged_or_missing_file_is_named(tiny, tmp_path, capsys, pattern):
    path = next(shutil.copytree(tiny[0], tmp_path / "model").glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    assert f"cannot read {path}" in refusal(capsys, path.parent)
    path.unlink()
    assert f"cannot read {path.parent}" in refusal(capsys, path.parent)


def test_a_missing_folder_or_device_is_named(tiny, tmp_path, capsys):
    assert "nowhere' is neither a folder nor on the hub" in refusal(capsys, tmp_path / "nowhere")
    assert "abacus" in refusal(capsys, tiny[0], "--device=abacus")


# ---- Text ----

START, END, TURN_END = 256, 257, 258


def text_of_bytes(folder, **files):
    """A tokenizer with a token for each byte, as Llama 2 has for the characters that it lacks."""
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), "<s>", "</s>", "<|end|>"]
    vocabulary = {name: number for number, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    tokenizer.add_special_tokens(names[256:])
    tokenizer.save(str(folder / "tokenizer.json"))
    usual = {
        "config": {"model_type": "llama", "eos_token_id": END},
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name in usual | files:
        (folder / f"{name}.json").write_text(json.dumps(usual.get(name, {}) | files.get(name, {})))
    return Text(folder)


@pytest.mark.parametrize(
    ("files", "stop"),
    [
        ({}, END),
        ({"tokenizer_config": {"eos_token": "<|end|>"}}, TURN_END),
        ({"special_tokens_map": {"eos_token": "<|end|>"}}, TURN_END),
        ({"generation_config": {"eos_token_id": [START, TURN_END]}}, TURN_END),
        ({"generation_config": {"eos_token_id": END}, "config": {"eos_token_id": ord("a")}}, END),
    ],
)
def test_the_turn_ends_wherever_its_token_is_named(tmp_path, capsys, files, stop):
    assert list(text_of_bytes(tmp_path, **files).show([*b"ab", stop, *b"c"])) == [*b"ab"]
    assert capsys.readouterr().out == "ab\n"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ bos_token }}{{ messages[0].content }}", [START, *b"hi"]),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", b"hi"),
        ("{{ '<é' | tojson }}{{ tools is none }}", '"<é"True'.encode()),
        ([{"name": "rag", "template": "no"}, {"name": "default", "template": "yes"}], b"yes"),
    ],
)
def test_chat_templates(tmp_path, template, expected):
    files = {"tokenizer_config": {"chat_template": template}}
    text = text_of_bytes(tmp_path, special_tokens_map={"bos_token": "<s>"}, **files)
    assert text.encode("hi") == list(expected)


@pytest.mark.parametrize("template", ["{{ raise_exception('no') }}", "{% if %}", "{{ 1 + 'a' }}"])
def test_a_template_that_fails_is_named(tmp_path, template):
    text = text_of_bytes(tmp_path, tokenizer_config={"chat_template": template})
    with pytest.raises(checkpoint.ModelError, match="the chat template fails"):
        text.encode("hi")


@pytest.mark.parametrize("data", [b"\n\xe2", b"a\n\xe2", b"\xff", "é\n日本 🦙".encode()])
def test_bytes_are_shown_as_python_decodes_them(tmp_path, capsys, data):
    assert bytes(text_of_bytes(tmp_path).show(data)) == data
    assert capsys.readouterr().out == data.decode(errors="replace") + "\n"


# ---- The real model ----


@pytest.fixture(scope="module")
def real():
    try:
        return checkpoint.find(generate.MODEL)
    except checkpoint.ModelError:
        return harness.unavailable("a model")


def test_text_as_transformers_has_it(real, capsys):
    text, peer = Text(real), transformers.AutoTokenizer.from_pretrained(real)
    prompt = "Grüße {{ 1 + 1 }} 🦙 日本"
    chat = peer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True
    )
    assert text.encode(prompt) == chat["input_ids"]
    tokens = text.encode(prompt, chat=False)
    assert list(text.show([*tokens, peer.eos_token_id, *tokens])) == tokens
    assert capsys.readouterr().out == prompt + "\n"


def test_the_real_model(real):
    torch = harness.package("torch")
    prompt = Text(real).encode("Explain in a few sentences why the sky is blue.")
    model, sampler = load(real, chunk=16), Sampler()
    sampler.choose(model.logits)
    warm = (model.device.compilations, model.device.loads)
    made = [(token, model.logits.numpy()) for token in islice(model.generate(prompt, sampler), 32)]
    assert (model.device.compilations, model.device.loads) == warm != (0, 0)

    # If each token is the peer's choice after those before it, the greedy sequences are the same.
    tokens, logits = map(list, zip(*made, strict=True))
    peer = transformers.AutoModelForCausalLM.from_pretrained(real, dtype=torch.float32)
    expected = peers_logits(peer, prompt + tokens)[len(prompt) - 1 : -1]
    assert tokens == expected.argmax(1).tolist()
    assert_logits(np.concatenate(logits), expected)


def test_the_benchmark_checks_before_it_times(monkeypatch, capsys):
    torch = harness.package("torch")
    monkeypatch.syspath_prepend(harness.ROOT / "bench")
    import llm

    monkeypatch.setitem(llm.WORKLOADS, "cpu_f32", llm.Workload(TINY, "cpu", torch.float32))
    monkeypatch.setattr(llm, "COPY_BYTES", 1024)
    monkeypatch.setattr(llm, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    llm.main(["cpu_f32", "--rounds=2"])
    assert capsys.readouterr().out.count("x this") == 2
    monkeypatch.setattr(tilec, "rope", lambda *arguments, **named: None)
    with pytest.raises(SystemExit, match="wrong logits"):
        llm.main(["cpu_f32"])
