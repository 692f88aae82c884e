"""Episode seeds. Each purpose has its own stream, so evaluation never replays a start seen in training."""

import zlib

import numpy as np


class Seeds:
    def __init__(self, seed: int, purpose: str, first: int = 0) -> None:
        self._stream = [seed, zlib.crc32(purpose.encode())]
        self._index = first

    def next(self) -> int:
        self._index += 1
        # 31 bits, which even the oldest seeding functions take.
        return int(np.random.SeedSequence([*self._stream, self._index]).generate_state(1)[0] >> 1)
