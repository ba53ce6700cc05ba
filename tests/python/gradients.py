"""Compares a plain call and its gradients with PyTorch's own functions in float64."""

import harness
import tilec

torch = harness.package("torch")

f32, f16, bf16 = torch.float32, torch.float16, torch.bfloat16

# Of an element's size plus the tensor's root mean square, which stands for the terms that cancel in
# it. A narrow type is rounded a few times on the way, and f32 has the language's `exp`.
TOLERANCES = {f32: 2.0**-13, f16: 2.0**-8, bf16: 2.0**-5}


def normal(*shape, dtype=f32, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def spaced(tensor):
    """The same values, with no axis of stride 1 and a start that is not aligned."""
    return torch.stack([tensor] * 3, -1)[..., 1]


def swapped(tensor, one=-1, other=-2):
    """The same values, with two axes the other way round in memory."""
    return tensor.transpose(one, other).contiguous().transpose(one, other)


def _moved(tensor, place):
    """With its strides."""
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(place)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_near(actual, expected, tolerance, label):
    __tracebackhide__ = True
    actual, expected = (it.detach().cpu().double().numpy() for it in (actual, expected))
    sizes = abs(expected[abs(expected) < float("inf")])
    typical = (sizes**2).mean() ** 0.5 if sizes.size else 0
    harness.assert_close(actual, expected, tolerance * (abs(expected) + typical), label)


def check(device, name, reference, /, constants=(), **named):
    """`reference` gets the same arguments. All floats but the `constants` need gradients."""
    __tracebackhide__ = True
    place = "cuda" if device.name.startswith("cuda") else "cpu"
    tensors = {key: it for key, it in named.items() if isinstance(it, torch.Tensor)}
    leaves = [key for key, it in tensors.items() if it.is_floating_point() and key not in constants]
    ours = named | {key: _moved(it, place) for key, it in tensors.items()}
    exact = named | {key: it.double() for key, it in tensors.items() if it.is_floating_point()}
    for arguments in (ours, exact):
        arguments |= {key: arguments[key].requires_grad_() for key in leaves}

    found = _tuple(tilec.library[name](**ours, device=device.name))
    wanted = _tuple(reference(**exact))
    given = [normal(*it.shape, dtype=it.dtype) for it in found]
    found += torch.autograd.grad(found, [ours[key] for key in leaves], [g.to(place) for g in given])
    wanted += torch.autograd.grad(
        wanted, [exact[key] for key in leaves], [g.double() for g in given], materialize_grads=True
    )
    tolerance = max(TOLERANCES[tensors[key].dtype] for key in leaves)
    labels = [*(f"output {n}" for n in range(len(given))), *(f"grad_{key}" for key in leaves)]
    for actual, expected, label in zip(found, wanted, labels, strict=True):
        assert_near(actual, expected, tolerance, label)
