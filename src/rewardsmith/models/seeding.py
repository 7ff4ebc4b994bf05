"""Random numbers that depend on a seed alone, and leave the caller's own as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def generator_of(seed: int) -> torch.Generator:
    """On the CPU, so that a seed means the same on any device."""
    return torch.Generator().manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For code that takes no generator, such as a layer's initialisation."""
    # Unless the devices are listed, torch warns on a machine that has several.
    with torch.random.fork_rng(range(torch.accelerator.device_count())):
        torch.manual_seed(seed)
        yield
