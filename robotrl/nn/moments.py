"""Running statistics of observations and rewards that leave spikes out.

Whether a value is a spike may show only later: it can be the very first, or the first of many. So the most
extreme values are held apart from the running sums, and are judged again whenever they change.
"""

import math
from typing import Any

import numpy as np

from robotrl.core.specs import Array

# An observation is a spike when it is this many times further from the middle than all the others.
OBSERVATION_GAP = 30.0
# The extreme values that are held apart, at each end.
HELD = 8
# Beyond those, this many spikes are allowed within about this many rows. More often than that, they are real.
RECENT_SPIKES, RECENT_ROWS = 8, 1000
# An input is constant until it has differed this often, and a reward that has come this often is real.
RECURRENCES = 3
# A reward is a spike when it is this many times the size of all the others, and beyond the trusted size.
REWARD_GAP, TRUSTED_REWARD = 20.0, 200.0

# Rows of `Moments.state`. A summary is a count, a mean, a summed squared deviation, a least and a greatest.
_SETTLED, _ACCEPTED, _RECENT, _FILLED, _HELD = slice(0, 5), slice(5, 10), 10, 11, 12
# Marks migrated moments in a state dict. They come from plain sums, which a spike may be part of.
FROM_SUMS = "from_sums"


def note_plain_sums(module: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    module.may_hold_spikes = bool(state_dict.pop(prefix + FROM_SUMS, False))


class Moments:
    """The mean, deviation and range of each column of a stream of rows, without its spikes."""

    def __init__(self, size: int) -> None:
        # One finite array, so that a checkpoint can hold it. It summarises the settled values and those of
        # the held values that are accepted, and ends with the held values themselves.
        self.state = np.zeros((_HELD + 2 * HELD, size))

    def add(self, rows: Array) -> bool:
        """Whether the range may have changed."""
        firsts = range(0, len(rows) if rows.size else 0, RECENT_ROWS)
        return sum(self._add(rows[first : first + RECENT_ROWS].astype(np.float64)) for first in firsts) > 0

    def start_from(self, count: Array, mean: Array, squares: Array, reach: Array) -> None:
        """From sums alone, for values that lay within `reach` of their mean."""
        self.state[:] = 0
        self.state[_SETTLED] = count, mean, squares, mean - reach, mean + reach

    @property
    def count(self) -> float:
        return float((self.state[_SETTLED][0] + self.state[_ACCEPTED][0]).max(initial=0))

    def summary(self) -> tuple[Array, Array, Array, Array]:
        """The mean, the deviation, the least and the greatest."""
        count, mean, squares, least, greatest = _merged(self.state[_SETTLED], self.state[_ACCEPTED])
        return mean, np.sqrt(squares / np.maximum(count, 1)), least, greatest

    def spikes(self) -> dict[int, float]:
        """The furthest spike of each column that has one. A tick on a constant input does not count."""
        if not self.state[_FILLED].any():
            return {}
        (_, _, least, greatest), held = self.summary(), self._held()
        beyond = np.maximum(least - held, held - greatest)
        columns = np.flatnonzero((beyond.max(0) > 0) & (greatest > least))
        return {int(column): float(held[beyond[:, column].argmax(), column]) for column in columns}

    def _held(self) -> Array:
        return self.state[_HELD : _HELD + int(self.state[_FILLED, 0])]

    def _add(self, rows: Array) -> bool:
        state, settled = self.state, self.state[_SETTLED]
        state[_RECENT] *= math.exp(-len(rows) / RECENT_ROWS)
        if settled[0, 0] and state[_FILLED, 0]:
            # Most rows lie within what is settled, and change no verdict.
            ordinary = ((rows >= settled[3]) & (rows <= settled[4])).all(1)
            if ordinary.any():
                _absorb(settled, rows[ordinary])
                rows = rows[~ordinary]
            if not len(rows):
                return False
        values = np.sort(np.concatenate([self._held(), rows]), axis=0)
        accepted = self._judge(values)
        if len(values) > 2 * HELD:
            settled[:] = _merged(settled, _summarised(values[HELD:-HELD], accepted[HELD:-HELD]))
            state[_RECENT] += (~accepted[HELD:-HELD]).sum(0)
            values, accepted = (np.concatenate([part[:HELD], part[-HELD:]]) for part in (values, accepted))
        state[_ACCEPTED] = _summarised(values, accepted)
        state[_FILLED], state[_HELD : _HELD + len(values)] = len(values), values
        return True

    def _judge(self, values: Array) -> Array:
        """Which of these sorted values are no spikes: going outwards, those before the first wide gap."""
        count, _, _, least, greatest = self.state[_SETTLED]
        middle = np.where(count > 0, least / 2 + greatest / 2, values[len(values) // 2])
        core, distances = greatest / 2 - least / 2, np.abs(values - middle)
        outwards = np.sort(distances, axis=0)
        # For a gap just before each value: how far the nearer values reach, and how many differ at all.
        reach = np.maximum(np.concatenate([core[None], outwards[:-1]]), core)
        differing = np.cumsum(outwards > 0, axis=0)
        varies = (core > 0) | (differing > RECURRENCES)
        constant = (core == 0) & (differing[-1] < RECURRENCES)
        allowed = np.minimum(HELD + RECENT_SPIKES - self.state[_RECENT], (count + len(values)) / 4)
        few = np.arange(len(values), 0, -1)[:, None] <= allowed
        gaps = (outwards > OBSERVATION_GAP * reach) & (varies | constant) & few
        accepted: Array = distances < np.where(gaps, outwards, np.inf).min(0)
        return accepted


def _summarised(values: Array, counted: Array) -> Array:
    count = counted.sum(0)
    least = np.where(count > 0, values.min(0, where=counted, initial=np.inf), 0)
    greatest = np.where(count > 0, values.max(0, where=counted, initial=-np.inf), 0)
    mean = least + ((values - least) * counted).sum(0) / np.maximum(count, 1)
    return np.array([count, mean, (np.square(values - mean) * counted).sum(0), least, greatest])


def _absorb(summary: Array, rows: Array) -> None:
    """Welford's update, for rows within the summary's range."""
    count, mean, squares = summary[:3]
    shift = rows - mean
    count += len(rows)
    mean += shift.sum(0) / count
    squares += (shift * (rows - mean)).sum(0)


def _merged(first: Array, second: Array) -> Array:
    count, shift = first[0] + second[0], second[1] - first[1]
    share = second[0] / np.maximum(count, 1)
    both = np.array(
        [
            count,
            first[1] + shift * share,
            first[2] + second[2] + shift * shift * first[0] * share,
            np.minimum(first[3], second[3]),
            np.maximum(first[4], second[4]),
        ]
    )
    return (
        both
        if first[0].all() and second[0].all()
        else np.where(first[0], np.where(second[0], both, first), second)
    )


class RewardMoments:
    """The count, sum and greatest size of a stream of rewards, without its spikes, in any order.

    A success among zeros looks just like a spike, so a reward of ordinary size is always believed.
    """

    def __init__(self) -> None:
        self._count, self._sum, self._size_sum = 0.0, 0.0, 0.0  # of all but the held ones
        self._held = [0.0] * RECURRENCES  # largest in size first; zeros until there are that many

    @property
    def state(self) -> list[float]:
        return [self._count, self._sum, self._size_sum, *self._held]

    @state.setter
    def state(self, values: list[float]) -> None:
        self._count, self._sum, self._size_sum, *self._held = values

    def add(self, rewards: list[float]) -> None:
        ranked = sorted([*self._held, *rewards], key=abs, reverse=True)
        self._held, rest = ranked[:RECURRENCES], ranked[RECURRENCES:]
        self._count += len(rewards)
        self._sum += sum(rest)
        self._size_sum += sum(map(abs, rest))

    def spikes(self) -> list[float]:
        for count in range(RECURRENCES - 1, 0, -1):
            if abs(self._held[count - 1]) > max(TRUSTED_REWARD, REWARD_GAP * abs(self._held[count])):
                return self._held[:count]
        return []

    def replacement(self) -> tuple[float, float] | None:
        """If there are spikes: a size that parts them from the others, and the mean of those."""
        if not (spikes := self.spikes()):
            return None
        _, mean, _, largest = self.summary()
        return (abs(spikes[-1]) + max(largest, TRUSTED_REWARD)) / 2, mean

    def summary(self) -> tuple[float, float, float, float]:
        """The count, the mean, the mean size and the greatest size."""
        spikes = len(self.spikes())
        count, accepted = self._count - spikes, self._held[spikes:]
        total, size = self._sum + sum(accepted), self._size_sum + sum(map(abs, accepted))
        return count, total / max(count, 1), size / max(count, 1), abs(accepted[0])
