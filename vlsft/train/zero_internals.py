"""The one place that relies on DeepSpeed's private names, which is why its version is pinned."""

import gc
import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn

from vlsft.model.ranks import Ranks
from vlsft.train.shards import Shard


class Zero:
    """A DeepSpeed engine, and the same view of its three optimizer classes."""

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer, config: dict[str, Any], ranks: Ranks):
        self._ranks = ranks
        self._stage = config["zero_optimization"]["stage"]
        self._trainable = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        os.environ["DS_ACCELERATOR"] = ranks.device.type  # read at import; otherwise any visible GPU is taken
        import deepspeed
        from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

        if ranks.device.type != deepspeed.get_accelerator().device_name():  # another library imported it earlier
            deepspeed.accelerator.set_accelerator(CPU_Accelerator())
        deepspeed.logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)  # its calls
        deepspeed.ops.__compatible_ops__ = {}  # so no compiler is probed and no operator is built
        with _quiet_and_quick():
            deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
            if self._stage == 3:  # one parameter at a time; `initialize` would first move all of them to the device
                deepspeed.zero.Init(module=module, config_dict_or_path=config, dtype=self._trainable[0].dtype)
                for buffer in module.buffers():  # neither of the two moves them
                    buffer.data = buffer.data.to(ranks.device)
            self.engine = deepspeed.initialize(model=module, optimizer=optimizer, config=config)[0]
        assert not self.engine.managed_gradient_accumulation()  # DeepSpeed ignores keys that it does not know
        self._optimizer = self.engine.optimizer
        if ranks.size == 1 and isinstance(self._optimizer, deepspeed.runtime.bf16_optimizer.BF16_Optimizer):
            self.engine.enable_backward_allreduce = False  # it would only copy and multiply by one

    def shards(self) -> list[Shard]:
        """This rank's share of every trainable parameter, in the same order on all ranks."""
        if self._stage == 3:
            return [self._stage3_shard(parameter) for parameter in self._trainable]
        members = getattr(self._optimizer, "bf16_groups", None) or self._optimizer.bit16_groups
        return [
            _flat_group_shard(parameter, group["params"][0])
            for group, parameters in zip(self.engine.basic_optimizer.param_groups, members, strict=True)
            for parameter in parameters
        ]

    def _stage3_shard(self, parameter: Any) -> Shard:
        index, offset, padded_size = self._optimizer.grad_position[self._optimizer.get_param_id(parameter)]
        start = min(self._ranks.rank * padded_size, parameter.ds_numel)
        size = min(padded_size, parameter.ds_numel - start)
        return Shard(parameter, start, size, self._optimizer.fp32_partitioned_groups_flat[index], offset)

    def publish_masters(self) -> None:
        """Make the working weights follow masters that were changed from outside. Collective."""
        if self._stage < 3:
            self._optimizer.update_lp_params()
            return
        self.release_weights()
        for index in range(len(self._optimizer.fp16_groups)):
            self._optimizer._reassign_or_swap_out_partitioned_parameters(index)

    def release_weights(self) -> None:
        """Drop the whole copies that ZeRO-3 keeps or prefetches after a forward pass."""
        if self._stage == 3:
            self._optimizer._partition_all_parameters()

    def begin_pass(self) -> None:
        """What the root module's hook does, for a forward pass that enters below it."""
        if self._stage == 3:
            self._optimizer._get_param_coordinator().reset_step()

    @contextmanager
    def gathered(self, tensor: Tensor) -> Iterator[Tensor]:
        import deepspeed

        with deepspeed.zero.GatheredParameters([tensor]):
            yield tensor.data


def _flat_group_shard(parameter: Any, partition: Tensor) -> Shard:
    mapping = parameter._hp_mapping
    if mapping is None:
        return Shard(parameter, 0, 0, partition, 0)
    address = mapping.lp_fragment_address
    return Shard(parameter, address.start, address.numel, partition, mapping.hp_fragment_address.start)


@contextmanager
def _quiet_and_quick() -> Iterator[None]:
    """The bf16 optimizer prints memory figures as it starts, each after a full garbage collection."""
    gc.freeze()
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        gc.unfreeze()
