"""Limits on sizes and on parallel work. Whatever enforces one has an option to change it."""

import os

MAX_ROW_BYTES = 16 * 2**20
MAX_RESPONSE_BYTES = 2**20
MAX_ANSWER_DEPTH = 200
MAX_REQUEST_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
MAX_MEDIA_SECONDS = 600


def usable_cores() -> int:
    """The cores that this process may run on, which can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
