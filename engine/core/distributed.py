"""Rank and communication under torchrun. Without torchrun the world size is 1."""

import os
from datetime import timedelta

import torch
from torch import distributed

RENDEZVOUS_TIMEOUT = timedelta(days=30)  # torchrun itself ends the others when one process dies


def init_rank() -> tuple[int, int]:
    """Select the local rank's GPU, if there is one. Returns the rank and the world size."""
    if "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def gather_strings(text: str) -> list[str]:
    """Block rank 0 until it has every rank's `text`, in order. Other ranks get an empty list."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return [text]
    store, rank, size = next(distributed.rendezvous("env://", timeout=RENDEZVOUS_TIMEOUT))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # the store outlives a restart
    store.set(f"gather/{attempt}/{rank}", text)
    return [store.get(f"gather/{attempt}/{i}").decode() for i in range(0 if rank else size)]
