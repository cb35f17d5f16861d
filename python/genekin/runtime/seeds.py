"""Derives random generators that depend only on the seed and the identity of a task."""

import hashlib

import numpy as np

DEFAULT_SEED = 1


def create_generator(seed: int, *task_labels: object) -> np.random.Generator:
    """Return the generator of a task. The `repr` of each label must be deterministic."""
    digest = hashlib.blake2b(repr((seed, *task_labels)).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))
