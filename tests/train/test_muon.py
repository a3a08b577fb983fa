"""Muon under ZeRO against `torch.optim.Muon`.

Orthogonalising runs in bf16, where a gradient's last bit moves the result. So the loss here is linear in the weights,
and both sides get exactly the same gradients.
"""

import pytest
import torch
from torch import nn
from transformers import AutoModelForImageTextToText

from tests.support.checkpoints import whole_weights
from tests.support.ranks import run_ranks
from vlsft.encoding.spec import read_spec
from vlsft.model.ranks import join_ranks
from vlsft.options.sft import SftOptions
from vlsft.train.engine import start_engine

STEPS = 3
SETTINGS = {"tuner_type": "full", "optimizer": "muon", "learning_rate": 1e-2, "max_grad_norm": 0}
SETTINGS["freeze_parameters_regex"] = "norm|embed_tokens"  # the linear loss does not reach them


class LinearLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, step):
        chance = torch.Generator().manual_seed(step)
        layers = [m for m in self.model.modules() if isinstance(m, nn.Linear) and m.weight.requires_grad]
        outputs = [layer(torch.eye(layer.in_features)) for layer in layers]
        return sum((output * torch.randint(-99, 99, output.shape, generator=chance)).sum() for output in outputs)


def start(model, flags):
    options = SftOptions(model=str(model), dataset=["unused"], **SETTINGS | flags)
    return start_engine(read_spec(str(model)), options, join_ranks(), LinearLoss)


def train_at_each_stage(model, flags):
    results = []
    for preset in ("zero1", "zero2", "zero3", "zero3_offload"):
        engine = start(model, flags | {"deepspeed": preset})
        for step in range(STEPS):
            engine.backward(engine(step))
            engine.step(1.0)
        results.append(whole_weights(engine))
    return results


@pytest.mark.parametrize(
    ("ranks", "flags", "settings"),
    [(1, {"muon_lr": 0.02}, {"lr": 0.02}), (2, {}, {"lr": 1e-2, "adjust_lr_fn": "match_rms_adamw"})],
)
def test_muon_equals_torchs_at_every_stage_with_adamw_for_the_rest(tiny_model, ranks, flags, settings):
    model = AutoModelForImageTextToText.from_pretrained(tiny_model)
    model.model.visual.requires_grad_(False)
    linears = [module for module in model.model.language_model.modules() if isinstance(module, nn.Linear)]
    biases = {"params": [layer.bias for layer in linears if layer.bias is not None], "weight_decay": 0}
    optimizers = [
        torch.optim.Muon([layer.weight for layer in linears], **settings),
        torch.optim.AdamW([{"params": [model.lm_head.weight]}, biases], 1e-2, (0.9, 0.95), weight_decay=0.1),
    ]
    for step in range(STEPS):
        model.zero_grad()
        LinearLoss(model)(step).backward()
        for optimizer in optimizers:
            optimizer.step()
    for weights in run_ranks(train_at_each_stage, ranks, tiny_model, flags)[-1]:
        ours = {name: torch.tensor(value) for name, value in weights.items()}
        torch.testing.assert_close(ours, dict(model.state_dict()), atol=1e-6, rtol=0)


def test_muons_gradient_is_clipped_together_with_adamws(tiny_model):
    engine = start(tiny_model, {"max_grad_norm": 2.0})
    engine.backward(engine(0))
    assert engine.step(1.0)[0] > 1000
    shares = {"momentum_buffer": 1 - 0.95, "exp_avg": 1 - 0.9}  # of the first gradient, in each average
    states = engine.optimizer.state.values()
    norms = {key: [state[key].norm() / share for state in states if key in state] for key, share in shares.items()}
    assert all(norms.values())
    assert torch.tensor([*norms["momentum_buffer"], *norms["exp_avg"]]).norm() == pytest.approx(2.0, rel=1e-4)
