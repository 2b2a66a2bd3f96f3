"""PyTorch on Ferro, through PyTorch/XLA and torchax, against eager mode. `cargo xtask clients` runs these tests.

A process has one PJRT client, so each scenario runs in a process of its own: `python pytorch.py SCENARIO`.
"""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

# PyTorch/XLA and JAX would otherwise ask a metadata server about TPUs.
OFFLINE_VARIABLES = {"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
TOLERANCES = {"rtol": 1e-3, "atol": 1e-4}

OPERATIONS = {
    "gelu": functional.gelu,
    "special": lambda x: torch.erfinv(x.tanh() / 2) + torch.tan(x / 4) + torch.expm1(x) + torch.asinh(x),
    "layer_norm": lambda x: functional.layer_norm(x, (8,)),
    "top_k": lambda x: x.topk(3).values,
    "sort": lambda x: x.sort(0).values,
    "cumsum": lambda x: x.cumsum(1),
    "max": lambda x: x.max(1).values,
    "index": lambda x: x[torch.tensor([3, 0, 3], device=x.device)].index_select(1, x.argmax(0)),
    "scatter": lambda x: x.scatter_add(1, x.argsort(1), x),
    "attention": lambda x: functional.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
    "convolution": lambda x: functional.conv_transpose2d(x[None, None], x[None, None, :3, :3], stride=2),
    "pooling": lambda x: functional.avg_pool2d(x[None], 3, 2, 1) + functional.max_pool2d(x[None], 3, 2, 1),
    "upsampling": lambda x: functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    "cholesky": lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(8, device=x.device)),
    "qr": lambda x: torch.linalg.qr(x).R.abs(),
    "eigh": lambda x: torch.linalg.eigh(x + x.T).eigenvalues,
    "svd": lambda x: torch.svd(x).S,
}


def create_model():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    return nn.Sequential(layer, nn.Linear(16, 1)), torch.randn(4, 6, 16)


def train_model(model, inputs, finish_step=lambda optimizer: optimizer.step(), step_count=3):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        finish_step(optimizer)
        losses.append(loss.detach().cpu())
    return torch.stack(losses)


def finish_xla_step(optimizer):
    import torch_xla.core.xla_model as xm

    xm.optimizer_step(optimizer, barrier=True)


def check_operations():
    failures = []
    for name, operation in OPERATIONS.items():
        torch.manual_seed(0)
        x = torch.randn(8, 8)
        results = []
        try:
            for device in ("xla", "cpu"):
                operand = x.to(device).detach().requires_grad_()
                result = operation(operand)
                result.square().sum().backward()
                results.append([result.cpu(), operand.grad.cpu()])
            assert_close(*results, **TOLERANCES)
        except (AssertionError, RuntimeError, ValueError) as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
    kept = functional.dropout(torch.ones(10_000, device="xla"), 0.25).cpu() > 0
    assert 0.72 < kept.float().mean() < 0.78


def check_training():
    model, inputs = create_model()
    assert_close(
        train_model(model.to("xla"), inputs.to("xla"), finish_xla_step), train_model(*create_model()), **TOLERANCES
    )


def check_dynamo():
    model, inputs = create_model()
    expected = model(inputs)
    assert_close(torch.compile(model.to("xla"), backend="openxla")(inputs.to("xla")).cpu(), expected, **TOLERANCES)


def check_tupled_parameters():
    os.environ["XLA_PARAMETER_WRAPPING_THREADSHOLD"] = "2"
    check_training()


def check_data_parallel():
    """Each of two threads launches its own replica, and the gradients are averaged."""
    import torch_xla
    from torch_xla.distributed.xla_multiprocessing import pjrt

    replicas, losses = [create_model() for _ in range(2)], {}

    def train_replica(index):
        (model, inputs), device = replicas[index], torch_xla.device()
        losses[index] = train_model(model.to(device), inputs.chunk(2)[index].to(device), finish_xla_step)

    pjrt._run_thread_per_device(
        0, 1, lambda: train_replica(torch_xla.runtime.global_ordinal()), pjrt.initialize_multiprocess
    )
    assert_close((losses[0] + losses[1]) / 2, train_model(*create_model()), **TOLERANCES)


def check_spmd():
    import torch_xla
    import torch_xla.distributed.spmd as xs

    torch_xla.runtime.use_spmd()
    model, inputs = create_model()
    model, inputs = model.to("xla"), inputs.to("xla")
    mesh = xs.Mesh([0, 1], (2,), ("x",))
    xs.mark_sharding(inputs, mesh, ("x", None, None))
    xs.mark_sharding(model[0].linear1.weight, mesh, ("x", None))
    doubled = 2 * inputs
    torch_xla.sync()
    assert_close(doubled.cpu(), 2 * create_model()[1])
    assert_close(train_model(model, inputs, finish_xla_step), train_model(*create_model()), **TOLERANCES)


def check_torchax():
    import jax
    import torchax

    assert "ferro" in jax.devices()[0].client.platform_version
    expected = train_model(*create_model())
    model, inputs = create_model()
    (parameters, function), inputs = torchax.extract_jax(model), jax.numpy.asarray(inputs.numpy())
    compute_loss = jax.jit(jax.value_and_grad(lambda parameters: (function(parameters, (inputs,)) ** 2).mean()))
    momenta, losses = jax.tree.map(jax.numpy.zeros_like, parameters), []
    for _ in expected:
        loss, gradients = compute_loss(parameters)
        momenta = jax.tree.map(lambda momentum, gradient: 0.9 * momentum + gradient, momenta, gradients)
        parameters = jax.tree.map(lambda parameter, momentum: parameter - 0.05 * momentum, parameters, momenta)
        losses.append(loss.item())
    assert_close(torch.tensor(losses), expected, **TOLERANCES)


@pytest.mark.parametrize(
    ("scenario", "variables"),
    [
        ("operations", {}),
        ("training", {}),
        ("training", {"XLA_STABLEHLO_COMPILE": "1"}),
        ("training", {"PJRT_DEVICE": "FERRO_VULKAN"}),
        ("dynamo", {}),
        ("tupled_parameters", {}),
        ("data_parallel", {"CPU_NUM_DEVICES": "2"}),
        ("spmd", {"CPU_NUM_DEVICES": "2"}),
        ("torchax", {}),
    ],
    ids=str,
)
def test_results_equal_those_of_eager_mode(scenario, variables):
    environment = os.environ | OFFLINE_VARIABLES | {"PJRT_DEVICE": "FERRO"} | variables
    process = subprocess.run(
        [sys.executable, __file__, scenario], env=environment, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    os.environ.update(OFFLINE_VARIABLES)
    if sys.argv[1] != "torchax":
        import torch_xla  # noqa: F401
    globals()[f"check_{sys.argv[1]}"]()
