"""The choice of attention kernels, among ones that run on a CPU and are right, wrong or slow on purpose."""

import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from vlsft.model import kernel_choice
from vlsft.model.blockwise import BlockwiseAttention
from vlsft.model.kernel_choice import BLOCKWISE, VARLEN, Heads, Job, candidates, choose_kernel

CPU = torch.device("cpu")
JOBS = {
    "decoder": Job([250, 200], [250, 250], True, Heads(4, 2, 16, True)),
    "pictures": Job([200], [200], False, Heads(2, 2, 16, False)),
    "windows": Job([16] * 4, [16] * 4, False, Heads(2, 2, 16, False)),
}


def aligned_top_left(query_counts, key_counts, causal, _):
    def attend(query, key, value):
        parts = zip(query.split(query_counts), key.split(key_counts), value.split(key_counts), strict=True)
        by_head = ([heads.transpose(0, 1) for heads in part] for part in parts)
        mixed = [F.scaled_dot_product_attention(*part, is_causal=causal, enable_gqa=True) for part in by_head]
        return torch.cat(mixed, dim=1).transpose(0, 1)

    return attend


def with_a_wrong_backward_pass(*plan):
    return lambda query, key, value: BlockwiseAttention(*plan)(query, key, value + (value - value.detach()) / 10)


def giving_nan(*plan):
    return lambda *heads: BlockwiseAttention(*plan)(*heads) * torch.nan


def refusing(*_):
    raise RuntimeError("no kernel image is available\nand more lines")


def choose(monkeypatch, kernels, **settings):
    monkeypatch.setattr(kernel_choice, "candidates", lambda *_: kernels)
    return choose_kernel(JOBS, CPU, torch.bfloat16, **settings)


@pytest.mark.parametrize(
    ("faulty", "cause", "description"),
    [
        (aligned_top_left, "its result is off by", "decoder: right; pictures: faulty; windows: faulty"),
        (with_a_wrong_backward_pass, "its result is off by 10%", "decoder: right; pictures: faulty; windows: faulty"),
        (giving_nan, "its result is off by nan", "right"),
        (refusing, "RuntimeError: no kernel image is available\n", "right"),
    ],
)
def test_a_kernel_gets_no_job_that_it_does_wrongly(monkeypatch, capsys, faulty, cause, description):
    assert choose(monkeypatch, {"faulty": faulty, "right": BlockwiseAttention})[1] == description
    assert f"Attention on cpu will not use faulty: {cause}" in capsys.readouterr().err


def test_matrix_products_serve_when_no_kernel_runs(monkeypatch):
    assert choose(monkeypatch, {"faulty": refusing}, timed=True)[1] == BLOCKWISE


def test_training_gives_each_job_to_its_clearly_fastest_kernel(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(kernel_choice, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def costing(decoder, pictures, windows):
        def kernel(query_counts, key_counts, causal, device):
            def attend(*heads):
                clock.now += decoder if causal else pictures if len(key_counts) == 1 else windows
                return BlockwiseAttention(query_counts, key_counts, causal, device)(*heads)

            return attend

        return kernel

    kernels = {"first": costing(100, 100, 100), "second": costing(50, 98, 200)}
    monkeypatch.setattr(kernel_choice.cuda_kernels, "cudnn", lambda _, *plan: costing(70, 0, 0)(*plan))
    assert choose(monkeypatch, kernels)[1] == "first"
    assert choose(monkeypatch, kernels, timed=True, attn_impl="flash_attn")[1] == "first"
    kernel, description = choose(monkeypatch, kernels, timed=True)
    assert description == "decoder: second; pictures: first; windows: first"
    clock.now = 0
    kernel([3], [3], True, CPU)(*torch.ones(3, 3, 1, 8))
    assert clock.now == 50

    del kernels["second"]
    assert choose(monkeypatch, kernels, timed=True)[1].startswith("decoder: cuDNN for long branches, else first;")


def test_a_trial_leaves_the_random_state_alone(monkeypatch):
    before = torch.get_rng_state()
    choose(monkeypatch, {"right": BlockwiseAttention})
    assert torch.equal(torch.get_rng_state(), before)


def test_candidates_follow_the_device_the_type_and_the_packages_that_import(tmp_path, monkeypatch):
    gpu, package = torch.device("cuda"), SimpleNamespace(flash_attn_varlen_func=print)
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "flash_attn", raising=False)
    monkeypatch.setitem(sys.modules, "flash_attn_interface", package)

    def names(capability, dtype=torch.bfloat16, attn_impl=None):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        return list(candidates(gpu, dtype, attn_impl))

    assert names((8, 0)) == [VARLEN]
    monkeypatch.setitem(sys.modules, "flash_attn", package)
    assert names((8, 0)) == ["flash-attn 2", VARLEN]
    assert names((9, 0)) == ["flash-attn 3", "flash-attn 2", VARLEN]
    assert names((9, 0), attn_impl="sdpa") == [VARLEN]
    assert names((7, 5)) == names((9, 0), torch.float32) == []


def test_asking_for_a_flash_attn_that_cannot_run_says_why(monkeypatch):
    assert "flash-attn needs a recent GPU" in choose_kernel(JOBS, CPU, torch.bfloat16, "flash_attn")[1]
    assert "flash-attn does not import" in choose(monkeypatch, {VARLEN: BlockwiseAttention}, attn_impl="flash_attn")[1]
