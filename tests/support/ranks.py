"""Real gloo ranks on loopback, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import socket
import traceback
from multiprocessing.connection import wait

import torch

TIMEOUT_S = 240

warm = multiprocessing.get_context("forkserver")
# Beside a GPU, importing DeepSpeed starts CUDA, which no fork can then use.
warm.set_forkserver_preload(
    ["vlsft.cli.main", "vlsft.train.run", "pytest", *["deepspeed"] * (not torch.cuda.is_available())]
)


def _as_rank(function, args, environment, answer):
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    try:
        answer.send((True, function(*args)))
    except BaseException:
        answer.send((False, traceback.format_exc()))


def run_ranks(function, ranks, *args):
    """What `function(*args)` returns on each rank. It must be importable, and return no tensor."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    processes, waiting, results = [], {}, {}
    try:
        for rank in range(ranks):
            settings = {**os.environ, **common, "RANK": rank, "LOCAL_RANK": rank}
            receiver, sender = warm.Pipe(duplex=False)
            environment = {name: str(value) for name, value in settings.items()}
            processes.append(warm.Process(target=_as_rank, args=(function, args, environment, sender)))
            processes[-1].start()
            sender.close()
            waiting[receiver] = rank
        while waiting:
            ready = wait(waiting, TIMEOUT_S)
            assert ready, f"ranks {sorted(waiting.values())} hang"
            for receiver in ready:
                succeeded, results[waiting.pop(receiver)] = outcome = receiver.recv()
                assert succeeded, outcome[1]
    finally:
        for process in processes:
            process.kill()
            process.join()
    return [results[rank] for rank in range(ranks)]
