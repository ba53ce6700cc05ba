"""Plain calls of the library under each of PyTorch's ways to run a model."""

import io
import os
import re
import socket
import subprocess
import sys

import pytest

import harness
import tilec
from python.gradients import normal, torch

from torch.utils.checkpoint import checkpoint  # isort: skip

F = torch.nn.functional

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.unsanitized,
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
]

PLACE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "ref" if PLACE == "cpu" else "cuda")
    torch.manual_seed(0)
    torch.compiler.reset()


class Block(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.table, self.gain = torch.nn.Parameter(normal(9, 8)), torch.nn.Parameter(normal(8))
        self.mixer, self.dropout, self.eps = torch.nn.Parameter(normal(8, 24) / 3), dropout, 1e-5
        self.to(PLACE)

    def heads(self, x):
        return x.unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)

    def forward(self, ids):
        x = tilec.rms_norm(tilec.gather_rows(self.table, ids), self.gain, eps=self.eps)
        o = tilec.attention(
            *self.heads(tilec.matmul(x, self.mixer)), causal=True, dropout=self.dropout
        )
        x = tilec.swiglu(o.transpose(1, 2).flatten(2), x)
        return tilec.linear_cross_entropy(x, self.table, ids)

    def stock(self, ids):
        x = F.rms_norm(self.table[ids], [8], self.gain, self.eps)
        o = F.scaled_dot_product_attention(*self.heads(x @ self.mixer), is_causal=True)
        x = F.silu(o.transpose(1, 2).flatten(2)) * x
        return F.cross_entropy(F.linear(x, self.table).mT, ids)


def tokens(length=5):
    return torch.randint(9, (2, length), device=PLACE)


def step(model, function, ids):
    model.zero_grad()
    loss = function(ids)
    (3 * loss).backward()
    return [loss, *(it.grad for it in model.parameters())]


def assert_alike(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("inductor")
def test_inductor_compiles_the_operations():
    def loss(q, k, v, labels):
        return tilec.cross_entropy(tilec.silu(tilec.attention(q, k, v, causal=True)), labels)

    inputs = [normal(5, 2, 8).to(PLACE).requires_grad_().transpose(0, 1) for _ in range(3)]
    labels = tokens() % 8
    found = torch.compile(loss, fullgraph=True)(*inputs, labels)
    expected = F.cross_entropy(
        F.silu(F.scaled_dot_product_attention(*inputs, is_causal=True)).mT, labels
    )
    assert_alike(*((it, *torch.autograd.grad(it, inputs)) for it in (found, expected)))


@pytest.mark.usefixtures("inductor")
def test_one_graph_serves_every_length():
    """Inductor takes half a minute to compile the steps between the operations."""
    model, backend = Block(), "inductor" if harness.chosen_devices() else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for ids, stance in ((tokens(5), "default"), (tokens(7), "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            assert_alike(step(model, compiled, ids), step(model, model.stock, ids))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_is_saved_and_trains_at_any_length(strict):
    model, shapes = Block(), [{1: torch.export.Dim("length")}]
    exported = torch.export.export(model, (tokens(),), dynamic_shapes=shapes, strict=strict)
    torch.export.save(exported, file := io.BytesIO())
    loaded, ids = torch.export.load(file).module(), tokens(7)
    assert_alike(step(loaded, loaded, ids), step(model, model.stock, ids))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_the_dropout(reentrant):
    model, ids = Block(dropout=0.5), tokens()

    def checkpointed(ids):
        return checkpoint(lambda _: model(ids), model.gain, use_reentrant=reentrant)

    def seeded(function):
        torch.manual_seed(1)
        return step(model, function, ids)

    assert_alike(seeded(checkpointed), seeded(model))
    assert not torch.allclose(model(ids), model(ids))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_products_follow_autocast(dtype):
    model, ids, x = Block(), tokens(), normal(1, 4, 8).to(PLACE)
    with torch.autocast(PLACE, dtype):
        assert tilec.attention(x, x, x).dtype == tilec.matmul(x, x.mT).dtype == dtype
        assert tilec.softmax(x.to(dtype)).dtype == x.to(dtype).softmax(-1).dtype
        assert tilec.relu(x).dtype == torch.float32
        loss = model(ids)
    assert tilec.matmul(x, x.mT).dtype == torch.float32
    for found, expected in zip(
        step(model, lambda _: loss, ids), step(model, model.stock, ids), strict=True
    ):
        assert found.dtype == torch.float32
        assert (found - expected).norm() < 8 * torch.finfo(dtype).eps * expected.norm()


def test_a_scaled_loss_keeps_its_small_gradients_in_f16():
    x, weight = (normal(*shape).to(PLACE).half() for shape in ((64, 8), (9, 8)))
    labels, weight = tokens(32).flatten(), weight / 4096
    x.requires_grad_()
    (found,) = torch.autograd.grad(tilec.linear_cross_entropy(x, weight, labels) * 65536, x)
    (expected,) = torch.autograd.grad(
        F.cross_entropy(x.double() @ weight.double().T, labels) * 65536, x
    )
    assert (found - expected).norm() < 2e-3 * expected.norm()


def test_a_missing_gradient_raises_only_in_the_backward_pass():
    x = normal(1, 2, 4, 8).to(PLACE).requires_grad_()
    table = torch.zeros(1, 1, dtype=torch.int32, device=PLACE)
    for words, y in {
        "topk has no gradient for 'x'": tilec.topk(x, 2)[0],
        "no gradient for 'q'": tilec.attention(x, *[x.detach()] * 2, block_table=table),
        "no gradient for 'slopes'": tilec.attention(x, x, x, slopes=x[0, :, 0, 0]),
        "no gradient for 'a'": tilec.matmul(x, x.detach().mT.to(torch.float8_e5m2)),
        "plain call of relu": tilec.relu(x, y=torch.empty_like(x)),
    }.items():
        with pytest.raises(tilec.AutogradError, match=words):
            y.sum().backward()


def test_a_gradient_of_a_gradient_raises():
    model = Block()
    x = normal(10, 8).to(PLACE).requires_grad_()
    for y in (tilec.silu(x), tilec.linear_cross_entropy(x, model.table, tokens().flatten())):
        (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        with pytest.raises(tilec.AutogradError, match="higher order"):
            (gradient.square().sum() + x.sum()).backward()


def test_a_saved_tensor_may_not_change():
    x = normal(3, 4).to(PLACE).requires_grad_()
    y = tilec.softmax(x)
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_compiled_call_that_cannot_be_traced_breaks_the_graph():
    def function(x, y):
        tilec.relu(x + 1, y=y)
        return tilec.knn(y, y, 1)[0] + tilec.copy(y, U=tilec.f16).sum()

    x, y = normal(3, 4).to(PLACE), torch.zeros(3, 4, device=PLACE)
    assert torch.compile(function, backend="aot_eager")(x, y).equal(function(x, y.clone()))
    assert y.equal((x + 1).relu())


def test_fifty_steps_of_the_example_on_two_processes_follow_pytorchs_losses(
    tmp_path, monkeypatch, capsys
):
    tokenizers, transformers = harness.package("tokenizers"), harness.package("transformers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(9)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    (tmp_path / "pi.txt").write_text("3 1 4 1 5 2 6 5 3 5 8\r\n" * 9, "utf-8-sig")
    line = [str(tmp_path / "pi.txt"), f"--model={tmp_path}", "--length=8", "--rate=0.01"]

    def losses(text):
        return [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", text)]

    monkeypatch.syspath_prepend(harness.ROOT / "examples")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["finetune.py", *line, "--stock", "--batch=2"])
    example = harness.package("finetune")
    example.main()
    expected = losses(capsys.readouterr().out)

    # As torchrun would start them. This process is the first, since each new one takes seconds.
    with socket.create_server(("127.0.0.1", 0)) as spare:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(spare.getsockname()[1])}
    for name, value in (meeting | {"WORLD_SIZE": "2", "TILEC_DEVICE": "ref"}).items():
        monkeypatch.setenv(name, value)
    line += ["--batch=1", f"--output={tmp_path / 'tuned'}"]
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(sys, "argv", ["finetune.py", *line])
    second = os.environ | {"RANK": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, example.__file__, *line], env=second) as other:
        try:
            example.main()
            assert other.wait(60) == 0
        finally:
            other.kill()
    said = capsys.readouterr().out
    assert "1 x fused lm_head" in said
    assert len(expected) == 50
    assert expected[-1] < expected[0] / 2
    assert losses(said) == pytest.approx(expected, rel=2e-3)
    assert (tmp_path / "tuned/model.safetensors").exists()
