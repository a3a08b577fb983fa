"""Attention and the fused steps against PyTorch's plain operations."""

import random
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

from tests.support.oracle import DEVICES, relative_error
from vlsft.errors import RunError
from vlsft.model import attention, blockwise, fused
from vlsft.model.devices import out_of_memory_named


def plain_attention(query, key, value, query_counts, key_counts, causal):
    parts = zip(query.split(query_counts), key.split(key_counts), value.split(key_counts), strict=True)
    return torch.cat(
        [
            F.scaled_dot_product_attention(
                *(heads.transpose(0, 1) for heads in (q, k, v)),
                torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q)) if causal else None,
                enable_gqa=True,
            ).transpose(0, 1)
            for q, k, v in parts
        ]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("seed", range(8))
def test_the_chosen_kernel_equals_plain_attention(device, dtype, tolerance, seed, monkeypatch):
    chance, causal = random.Random(seed), seed % 2 == 0
    monkeypatch.setattr(blockwise, "_SCORES_A_HEAD", chance.choice([500, 2**20]))
    shapes = [(chance.choice([1, 7, 64, 300]), chance.choice([0, 5, 90]) * causal) for _ in range(4)]
    shapes = [shape for shape in shapes for _ in range(chance.randint(1, 3))]
    query_counts, key_counts = [own for own, _ in shapes], [own + before for own, before in shapes]
    torch.manual_seed(seed)
    sizes = [(sum(query_counts), 4, 80), *[(sum(key_counts), (1, 2, 4)[seed % 3], 80)] * 2]
    inputs = [torch.randn(size).to(dtype) for size in sizes]
    ours = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
    theirs = [tensor.double().requires_grad_() for tensor in inputs]
    kernel, _ = attention.choose_kernel(torch.device(device), dtype)

    mixed = kernel(query_counts, key_counts, causal, torch.device(device))(*ours)
    expected = plain_attention(*theirs, query_counts, key_counts, causal)
    weights = torch.randn_like(expected)
    mixed.backward(weights.to(mixed))
    expected.backward(weights)

    assert relative_error(mixed.cpu(), expected) < tolerance
    for own, other in zip(ours, theirs, strict=True):
        assert relative_error(own.grad.cpu(), other.grad) < tolerance


@pytest.mark.parametrize("key_heads", [2, 4])
def test_pytorchs_varlen_kernel_accepts_our_call(key_heads):
    """Shapes only: the meta device runs its argument checks without a GPU."""
    query = torch.empty(9, 4, 64, dtype=torch.bfloat16, device="meta")
    key = torch.empty(14, key_heads, 64, dtype=torch.bfloat16, device="meta")
    attend = attention._varlen_kernel([4, 5], [4, 10], True, torch.device("meta"))
    assert attend(query, key, key).shape == query.shape


def test_a_flash_attn_that_cannot_be_imported_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "flash_attn", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    attention._flash_attn.cache_clear()
    kernel, name = attention.choose_kernel(torch.device("cuda"), torch.bfloat16, "flash_attn")
    assert kernel is attention._varlen_kernel
    assert "flash-attn is not installed" in name

    attention._flash_attn.cache_clear()
    monkeypatch.setitem(sys.modules, "flash_attn", SimpleNamespace(flash_attn_varlen_func=print))
    assert attention.choose_kernel(torch.device("cuda"), torch.bfloat16)[1] == "flash-attn"
    assert attention.choose_kernel(torch.device("cuda"), torch.float32)[0] is blockwise.BlockwiseAttention
    attention._flash_attn.cache_clear()


@pytest.mark.parametrize(
    ("step", "shapes"),
    [(fused._gate, [(48,)] * 2), (fused._gate_backward, [(48,)] * 3), (fused._rotate, [(4, 16), (1, 8), (1, 8)])],
)
def test_a_fused_step_compiles_whole_and_once_for_all_lengths(step, shapes):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step.__wrapped__, dynamic=True, fullgraph=True, backend=counter)
    for tokens in (37, 501, 2):
        inputs = [torch.randn(tokens, *shape) for shape in shapes]
        torch.testing.assert_close(compiled(*inputs), step(*inputs))
    assert counter.frame_count == 1


def test_the_mlp_can_give_up_its_product():
    mlp = SimpleNamespace(
        gate_proj=torch.nn.Linear(64, 512), up_proj=torch.nn.Linear(64, 512), down_proj=torch.nn.Linear(512, 64)
    )
    products = []
    mlp.down_proj.register_forward_pre_hook(
        lambda _, args: products.append(torch.multiprocessing.reductions.StorageWeakRef(args[0].untyped_storage()))
    )
    outputs = [fused.gated_mlp(mlp, torch.randn(9, 64), keep) for keep in (True, False)]
    assert [product.expired() for product in products] == [False, True]
    assert all(output.requires_grad for output in outputs)


@pytest.mark.parametrize("device", DEVICES)
def test_running_out_of_memory_names_the_setting(device):
    with (
        pytest.raises(RunError, match=r"out of memory\. Lower --max_pack_tokens"),
        out_of_memory_named("--max_pack_tokens"),
    ):
        torch.empty(2**50, device=device)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    ones, dropout = torch.ones(1001, 333, requires_grad=True), fused.Dropout(0.05)
    output = dropout(ones)
    output.sum().backward()
    assert (output == 0).float().mean().item() == pytest.approx(0.05, abs=2e-3)
    assert output.mean().item() == pytest.approx(1, abs=2e-3)
    assert torch.equal(ones.grad, output)
    assert torch.equal(dropout.eval()(ones), ones)
