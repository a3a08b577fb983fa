"""The fused LoRA step against peft's own layer."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn

from tests.support.oracle import DEVICES, relative_error
from vlsft.model import lora, recompute

pytestmark = pytest.mark.parametrize("device", DEVICES)


def adapted(device, **settings):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=12, target_modules=["0"], init_lora_weights=False, **settings)
    return get_peft_model(nn.Sequential(nn.Linear(40, 24)), config).to(device).base_model.model[0]


def results(forward, layer, hidden):
    output = forward(hidden)
    trained = [tensor for tensor in (hidden, *layer.parameters()) if tensor.requires_grad]
    return output, torch.autograd.grad(output.square().sum(), trained)


@pytest.mark.parametrize("tokens", [0, 1, 33])
@pytest.mark.parametrize("passes_gradient", [True, False])
@pytest.mark.parametrize(
    "settings", [{}, {"bias": "all"}, {"use_rslora": True}, {"use_dora": True}, {"lora_bias": True}], ids=str
)
def test_output_and_gradients_equal_pefts(device, tokens, passes_gradient, settings):
    layer = adapted(device, **settings)
    hidden = torch.randn(tokens, 40, device=device, requires_grad=passes_gradient)
    ours = results(lambda hidden: lora.project(layer, hidden), layer, hidden)
    torch.testing.assert_close(ours, results(layer, layer, hidden), rtol=1e-4, atol=1e-4)


def test_dropout_equals_pefts_with_the_same_mask(device):
    layer = adapted(device, lora_dropout=0.25).train()
    hidden = torch.randn(33, 40, device=device, requires_grad=True)
    torch.manual_seed(1)
    ours = results(lambda hidden: lora.project(layer, hidden), layer, hidden)
    torch.manual_seed(1)
    kept, _ = lora._dropout_mask(hidden, 0.25)
    layer.lora_dropout["default"].register_forward_hook(lambda _, args, output: args[0] * kept / 0.75)
    torch.testing.assert_close(ours, results(layer, layer, hidden), rtol=1e-4, atol=1e-4)


def test_dropout_drops_its_share_and_only_in_training(device):
    layer = adapted(device, lora_dropout=0.05).eval()
    kept, share = lora._dropout_mask(torch.ones(1001, 333, device=device), 0.05)
    assert share == pytest.approx(0.95, abs=1e-4)
    assert kept.float().mean().item() == pytest.approx(share, abs=2e-3)
    hidden = torch.randn(33, 40, device=device)
    torch.testing.assert_close(lora.project(layer, hidden), layer(hidden))


@pytest.mark.parametrize("adapter_dtype", [torch.bfloat16, torch.float32])
def test_bf16_weights_are_within_rounding_of_peft(device, adapter_dtype):
    layer = adapted(device).to(adapter_dtype)
    layer.base_layer.bfloat16()
    hidden = torch.randn(33, 40, device=device).bfloat16().requires_grad_()
    ours, our_grads = results(lambda hidden: lora.project(layer, hidden), layer, hidden)
    theirs, their_grads = results(layer, layer, hidden)
    assert max(map(relative_error, [ours, *our_grads], [theirs, *their_grads])) < 1e-2


def test_a_recomputed_layer_drops_the_same_elements_again(device):
    layer = adapted(device, lora_dropout=0.25).train()
    hidden = torch.randn(33, 40, device=device, requires_grad=True)

    def outcome(recomputed):
        torch.manual_seed(1)
        return results(lambda hidden: recompute.run(recomputed, lora.project, layer, hidden), layer, hidden)

    torch.testing.assert_close(outcome(True), outcome(False))
