"""Hugging Face models give the losses and gradients on tilec that they give on their own."""

import copy
import inspect
import pickle

import pytest

import harness
import tilec
from python.gradients import torch

transformers = harness.package("transformers")
accelerate = tilec.transformers.accelerate

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.unsanitized]

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
EVERYTHING = {"attention", "norm", "gate", "rope", "loss", "fused lm_head"}


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "ref" if PLACE == "cpu" else "cuda")
    torch.manual_seed(0)


def make(kind="llama", attention="eager", auto=transformers.AutoModelForCausalLM, **options):
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    torch.manual_seed(0)
    model = auto.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for vector in (it for it in model.parameters() if it.ndim == 1):
            vector.add_(torch.randn_like(vector) / 4)
    return model.to(PLACE).train()


def batch(padded=False):
    ids = torch.randint(3, 50, (2, 12), device=PLACE)
    if not padded:
        return {"input_ids": ids, "labels": ids}
    shown = torch.arange(12, device=PLACE) >= torch.tensor([[0], [5]], device=PLACE)
    labels = ids.where(shown & shown.roll(1, 1), -100)
    return {"input_ids": ids, "attention_mask": shown.long(), "labels": labels}


def step(model, inputs):
    model.zero_grad()
    loss = model(**inputs).loss
    loss.backward()
    return [loss, *(it.grad for it in model.parameters())]


def assert_trains_alike(ours, theirs, inputs):
    torch.testing.assert_close(step(ours, inputs), step(theirs, inputs), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "options", "missing"),
    [
        ("llama", {"tie_word_embeddings": True}, set()),
        ("gemma2", {"sliding_window": 4, "attn_logit_softcapping": 0.5}, set()),
        ("phi3", {"partial_rotary_factor": 0.5}, set()),
        ("granite", {"logits_scaling": 4.0}, {"fused lm_head"}),
        ("cohere", {}, {"fused lm_head", "rope", "norm"}),
        ("gpt_oss", {"num_local_experts": 4, "output_router_logits": True}, {"gate", "rope"}),
        ("gpt2", {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}, {"gate", "rope"}),
        ("bloom", {}, {"gate", "rope", "attention"}),
    ],
)
def test_a_model_trains_as_before_and_says_what_it_kept(kind, options, missing):
    theirs, ours = make(kind, **options), make(kind, **options)
    report = accelerate(ours)
    assert set(report.swapped.values()) == EVERYTHING - missing, str(report)
    assert all(why in str(report) for why in report.left.values())
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    for padded in (False, True):
        assert_trains_alike(ours, theirs, batch(padded))


def operations_in(model, inputs):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.update(args[:1] if function is torch.ops.tilec.call.default else ())
            return function(*args, **kwargs or {})

    seen = set()
    with Watching():
        model(**inputs)
    return seen


def test_only_the_given_model_changes_and_its_copies_follow():
    ours, other = make(), make()
    signature = inspect.signature(ours.forward)
    assert str(accelerate(ours)) == str(accelerate(ours))
    assert inspect.signature(ours.forward) == signature
    assert not operations_in(other, batch())
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        used = {"attention", "rms_norm", "swiglu", "rope", "linear_cross_entropy_backward"}
        assert operations_in(twin, batch()) == used
        assert_trains_alike(twin, other, batch())


def test_logits_are_left_out_only_where_the_loss_is_fused():
    ours, kept, theirs, inputs = make(), make(), make(), batch()
    accelerate(ours)
    accelerate(kept, keep_logits=True)
    assert ours(**inputs).logits is None
    expected = theirs(**inputs)
    for found in (kept(**inputs), ours.eval()(**inputs)):
        torch.testing.assert_close(found[:2], expected[:2], rtol=1e-3, atol=1e-4)

    for model in (ours.train(), theirs):
        model.lm_head.register_forward_hook(lambda _head, _inputs, logits: 2 * logits)
    assert_trains_alike(ours, theirs, inputs)


def test_packing_accumulation_checkpointing_and_float64():
    ours, theirs = make(use_cache=False), make(use_cache=False)
    accelerate(ours)
    ours.gradient_checkpointing_enable()
    positions = torch.tensor([[*range(5), *range(7)]] * 2, device=PLACE)
    assert_trains_alike(
        ours, theirs, batch() | {"position_ids": positions, "num_items_in_batch": 40}
    )
    assert_trains_alike(ours.double(), theirs.double(), batch())


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_gives_the_same_tokens(cache):
    inputs = batch(padded=cache == "dynamic")
    del inputs["labels"]
    options = {"max_new_tokens": 4, "cache_implementation": cache, "disable_compile": True}
    found, expected = (
        make(attention=it).eval().generate(**inputs, **options) for it in ("tilec", "eager")
    )
    assert found.equal(expected)


def test_an_encoder_with_a_learnt_bias():
    auto, options = transformers.AutoModelForSeq2SeqLM, {"d_ff": 16, "d_kv": 8, "dropout_rate": 0.0}
    options |= {"decoder_start_token_id": 0, "num_layers": 1}
    ours, theirs = (make("t5", it, auto, **options) for it in ("tilec", "eager"))
    assert operations_in(ours, batch()) == {"attention"}
    assert_trains_alike(ours, theirs, batch(padded=True))


def test_a_model_with_attention_of_its_own_stays_causal():
    with pytest.warns(UserWarning, match="attention of its own"):
        assert_trains_alike(make("bloom", "tilec"), make("bloom"), batch())


def test_a_model_compiles_as_one_graph_under_autocast():
    ours, theirs, inputs = make(num_hidden_layers=1), make(num_hidden_layers=1), batch()
    accelerate(ours)
    with torch.autocast(PLACE, torch.bfloat16):
        found = step(torch.compile(ours, fullgraph=True, backend="aot_eager"), inputs)
    for pair in zip(found, step(theirs, inputs), strict=True):
        assert (pair[0] - pair[1]).norm() < 0.05 * pair[1].norm()
