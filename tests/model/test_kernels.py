"""Attention and the fused steps against PyTorch's plain operations."""

import copy
import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention import SDPBackend
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VLMLP

from tests.support.oracle import DEVICES, relative_error
from vlsft.errors import RunError
from vlsft.model import attention, blockwise, cuda_kernels, fused, modules
from vlsft.model.devices import out_of_memory_named
from vlsft.model.kernel_choice import candidates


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
def test_each_kernel_equals_plain_attention(device, dtype, tolerance, seed, monkeypatch):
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
    expected = plain_attention(*theirs, query_counts, key_counts, causal)
    weights = torch.randn_like(expected)
    expected.backward(weights)

    for kernel in [blockwise.BlockwiseAttention, *candidates(torch.device(device), dtype).values()]:
        mixed = kernel(query_counts, key_counts, causal, torch.device(device))(*ours)
        assert relative_error(mixed.cpu(), expected) < tolerance
        for own, other in zip(torch.autograd.grad(mixed, ours, weights.to(mixed)), theirs, strict=True):
            assert relative_error(own.cpu(), other.grad) < tolerance


@pytest.mark.parametrize("device", DEVICES)
def test_squares_padded_for_cudnn_equal_plain_attention(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(cuda_kernels, "SDPBackend", SimpleNamespace(CUDNN_ATTENTION=SDPBackend.MATH))
    query_counts, key_counts = [500, 430, 200], [500, 512, 250]
    torch.manual_seed(0)
    sizes = [(sum(query_counts), 4, 64), *[(sum(key_counts), 2, 64)] * 2]
    ours = [torch.randn(size, device=device).bfloat16().requires_grad_() for size in sizes]
    theirs = [tensor.detach().cpu().double().requires_grad_() for tensor in ours]

    mixed = cuda_kernels.cudnn(None, query_counts, key_counts, True, torch.device(device))(*ours)
    expected = plain_attention(*theirs, query_counts, key_counts, True)
    weights = torch.randn_like(expected)
    mixed.backward(weights.to(mixed))
    expected.backward(weights)

    assert relative_error(mixed.cpu(), expected) < 1e-2
    for own, other in zip(ours, theirs, strict=True):
        assert relative_error(own.grad.cpu(), other.grad) < 1e-2


@pytest.mark.parametrize(
    ("query_counts", "key_counts", "causal"),
    [([4000, 30, 30], [4000] * 3, True), ([300] * 4, [300] * 4, True), ([1024], [1024], False)],
)
def test_cudnn_leaves_what_it_would_pad_much_to_another_kernel(query_counts, key_counts, causal):
    attend = cuda_kernels.cudnn(blockwise.BlockwiseAttention, query_counts, key_counts, causal, torch.device("cpu"))
    assert isinstance(attend, blockwise.BlockwiseAttention)


@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_of_a_much_shared_key_is_rounded_once(device):
    rows = torch.zeros(3, 2, 8, dtype=torch.bfloat16, device=device, requires_grad=True)
    attention.gather(rows, torch.tensor([0, 2] * 1024, device=device)).sum().backward()
    assert rows.grad[:, 0, 0].tolist() == [1024, 0, 1024]  # a bf16 sum of ones stops at 256


@pytest.mark.parametrize("key_heads", [2, 4])
def test_pytorchs_varlen_kernel_accepts_our_call(key_heads):
    """Shapes only: the meta device runs its argument checks without a GPU."""
    query = torch.empty(9, 4, 64, dtype=torch.bfloat16, device="meta")
    key = torch.empty(14, key_heads, 64, dtype=torch.bfloat16, device="meta")
    attend = cuda_kernels.varlen([4, 5], [4, 10], True, torch.device("meta"))
    assert attend(query, key, key).shape == query.shape


@pytest.mark.parametrize(
    ("step", "shapes"),
    [(fused._gate, [(48,)] * 2), (fused._gate_backward, [(48,)] * 3), (fused._rotate, [(4, 16), (1, 8), (1, 8)])],
)
def test_a_fused_step_compiles_whole_and_once_for_all_lengths(step, shapes):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = fused.compile_for_any_length(step.__wrapped__, counter)
    for tokens in (37, 501, 2):
        inputs = [torch.randn(tokens, *shape) for shape in shapes]
        torch.testing.assert_close(compiled(*inputs), step(*inputs))
    assert counter.frame_count == 1
    inputs = counter.graphs[0].graph.find_nodes(op="placeholder")
    tensors = [value for node in inputs if isinstance(value := node.meta["example_value"], torch.Tensor)]
    assert sorted(tensor.shape[1:] for tensor in tensors) == sorted(shapes)
    assert all(type(size) is int for tensor in tensors for size in tensor.shape[1:])


@pytest.mark.parametrize("aliased", [False, True])
def test_the_mlp_can_give_up_its_product(aliased):
    mlp = SimpleNamespace(
        gate_proj=torch.nn.Linear(64, 512), up_proj=torch.nn.Linear(64, 512), down_proj=torch.nn.Linear(512, 64)
    )
    products = []
    mlp.down_proj.register_forward_pre_hook(
        lambda _, args: products.append(torch.multiprocessing.reductions.StorageWeakRef(args[0].untyped_storage()))
    )
    if aliased:  # as under ZeRO-3
        mlp.down_proj.register_forward_pre_hook(lambda _, args: args[0].view_as(args[0]))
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


@pytest.mark.parametrize("device", DEVICES)
def test_an_mlp_of_odd_width_is_padded_and_gives_the_same_gradients(device):
    torch.manual_seed(0)
    plain = Qwen2_5_VLMLP(SimpleNamespace(hidden_size=16, intermediate_size=36, hidden_act="silu"), bias=True).to(
        device
    )
    padded = copy.deepcopy(plain)
    modules.use_faster_modules(padded)
    hidden = torch.randn(9, 16, device=device)
    assert padded.up_proj(hidden).shape == (9, 64)
    ours, theirs = fused.gated_mlp(padded, hidden), plain(hidden)
    (ours.square().sum() + theirs.square().sum()).backward()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(padded.state_dict(), plain.state_dict())
    torch.testing.assert_close(*([parameter.grad for parameter in mlp.parameters()] for mlp in (padded, plain)))
