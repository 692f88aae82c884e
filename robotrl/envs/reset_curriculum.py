"""Chooses each episode's goal for a robot that is never reset, so that it practises what it can still learn.

After IBC (Kim et al. 2023, arXiv 2305.09943): goals advance from what has been reached, and the way back is
taken only when it is needed. IBC ranks places by a critic, which an actor lacks. This counts visits and
successes.
"""

from collections import Counter, defaultdict, deque

import numpy as np

from robotrl.core.specs import Array

Cell = tuple[int, ...]
# Cells of the way to the goal that a success adds to the next try, and that a failure takes from it.
_HARDER, _EASIER = 5, 3
# After this many failures in a row, the place is no start to learn from.
_TRIES = 2
# A goal lies this many tolerances past a known place, or it would count as reached before anything new is.
_BEYOND = 3
# An episode is given up after this many steps that bring it to no further cell.
_PATIENCE = 15
_MAX_CELLS = 100_000


def _followed(onward: dict[Cell, Cell], first: Cell) -> list[Cell]:
    way = [first]
    while onward.get(way[-1], way[-1]) != way[-1]:
        way.append(onward[way[-1]])
    return way


class PlainTurns:
    """The goal and the start in turn, however the last episode went."""

    gives_up = False

    def __init__(self, start: Array, goal: Array) -> None:
        self._ends = deque([start, goal])

    def visit(self, place: Array, came_from: Array | None) -> None:
        pass

    def next_goal(self, place: Array, arrived: bool, rng: np.random.Generator) -> Array:
        self._ends.rotate()
        return self._ends[0]


class ResetCurriculum:
    def __init__(self, start: Array, goal: Array, tolerance: float) -> None:
        self._start, self._goal, self._tolerance = start, goal, tolerance
        self._visits = Counter[Cell]()
        self._places: dict[Cell, Array] = {}
        self._came_from = defaultdict[Cell, dict[Cell, None]](dict)
        self._at_goal: Cell | None = None
        # How many cells before the goal a try starts.
        self._distance = _HARDER
        self._tried_from: int | None = None  # how many cells before it the running try began
        self._failures = 0
        self._passed, self._idle_steps = set[Cell](), 0

    @property
    def gives_up(self) -> bool:
        return self._idle_steps >= _PATIENCE

    def visit(self, place: Array, came_from: Array | None) -> None:
        if (cell := self._cell(place)) not in self._places and len(self._places) >= _MAX_CELLS:
            return
        self._visits[cell] += 1
        self._idle_steps = self._idle_steps + 1 if cell in self._passed else 0
        self._passed.add(cell)
        self._places.setdefault(cell, place)
        if came_from is not None:
            # With no resets, every move must be one that can be undone.
            self._came_from[cell][self._cell(came_from)] = self._came_from[self._cell(came_from)][cell] = None
        if self._at_goal is None and np.linalg.norm(place - self._goal) <= self._tolerance:
            self._at_goal = cell

    def next_goal(self, place: Array, arrived: bool, rng: np.random.Generator) -> Array:
        """`arrived` says whether the last episode reached its goal."""
        self._passed, self._idle_steps = set(), 0
        if self._at_goal is None:
            return self._frontier(place, rng)
        onward = self._ways_to(self._at_goal)
        way = _followed(onward, self._cell(self._start))
        if self._tried_from is not None:
            self._distance = max(_EASIER, self._tried_from + (_HARDER if arrived else -_EASIER))
            self._failures = 0 if arrived else self._failures + 1
        if np.linalg.norm(place - self._goal) > self._tolerance and self._failures < _TRIES:
            self._tried_from = len(_followed(onward, self._cell(place)))
            return self._goal
        self._tried_from, self._failures = None, 0
        return self._places[way[-self._distance]] if self._distance < len(way) else self._start

    def _frontier(self, place: Array, rng: np.random.Generator) -> Array:
        """Just beyond a place where it has seldom been."""
        cells = [c for c, seen in self._places.items() if np.linalg.norm(seen - place) > 2 * self._tolerance]
        if not cells:
            return self._goal
        weights = np.array([self._visits[cell] for cell in cells], float) ** -3
        beyond = rng.standard_normal(len(place))
        beyond *= _BEYOND * self._tolerance / np.linalg.norm(beyond)
        goal: Array = self._places[cells[rng.choice(len(cells), p=weights / weights.sum())]] + beyond
        return goal

    def _ways_to(self, last: Cell) -> dict[Cell, Cell]:
        """For each cell, the next on the shortest way that has been taken from it to `last`."""
        onward, waiting = {last: last}, deque([last])
        while waiting:
            for earlier in self._came_from[cell := waiting.popleft()]:
                if earlier not in onward and earlier in self._places:
                    onward[earlier] = cell
                    waiting.append(earlier)
        return onward

    def _cell(self, place: Array) -> Cell:
        return tuple(np.floor(place / self._tolerance).astype(int).tolist())
