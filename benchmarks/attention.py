"""Milliseconds a call of each attention kernel that runs here, at a real model's head sizes.

These are the trials that training makes at its start, with FlexAttention beside them. Training leaves that
one out because it must be compiled first.
"""

import argparse
import functools

import torch
from scale_model import SHAPES
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from vlsft.model import cuda_kernels
from vlsft.model.blockwise import BlockwiseAttention
from vlsft.model.devices import keep_freed_memory
from vlsft.model.kernel_choice import BLOCKWISE, CUDNN, Heads, Trial, candidates, jobs_of


def flex(query_counts, key_counts, causal, device):
    counts = [torch.tensor(own, device=device) for own in (query_counts, key_counts)]
    query_sequence, key_sequence = map(torch.repeat_interleave, counts)
    ends = [own.cumsum(0) for own in counts]
    last_key = (ends[1] - 1)[query_sequence]
    if causal:
        last_key = (ends[1] - ends[0])[query_sequence] + torch.arange(len(query_sequence), device=device)

    def sees(batch, head, query, key):
        return (query_sequence[query] == key_sequence[key]) & (key <= last_key[query])

    mask = create_block_mask(sees, None, None, len(query_sequence), len(key_sequence), device)
    compiled = torch.compile(flex_attention, dynamic=False)

    def attend(*tensors):
        by_head = (heads.transpose(0, 1)[None] for heads in tensors)
        return compiled(*by_head, block_mask=mask, enable_gqa=True)[0].transpose(0, 1)

    return attend


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, default="3B")
    _, (_, width, _, _, heads), (_, tower_width, _, tower_heads), key_heads = SHAPES[parser.parse_args().size]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    keep_freed_memory(device)
    decoder = Heads(heads, key_heads, width // heads, backward=True)
    tower = Heads(tower_heads, tower_heads, tower_width // tower_heads, backward=False)
    kernels = candidates(device, torch.bfloat16) | {BLOCKWISE: BlockwiseAttention, "FlexAttention": flex}
    if device.type == "cuda":
        kernels[CUDNN] = functools.partial(cuda_kernels.cudnn, cuda_kernels.varlen)
    print("| job | kernel | ms |\n|---|---|---|")
    for title, job in jobs_of(decoder, tower).items():
        trial = Trial(job, device, torch.bfloat16)
        for name, kernel in kernels.items():
            if job.causal or name != CUDNN:
                print(
                    f"| {title} | {name} | {trial.fault(kernel) or f'{trial.seconds(kernel) * 1e3:.2f}'} |", flush=True
                )


if __name__ == "__main__":
    main()
