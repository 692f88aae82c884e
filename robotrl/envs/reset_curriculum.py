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
_HARDER, _EASIER = 4, 2
# After this many failures in a row, the place is no start to learn from.
_TRIES = 2
# A goal lies this many tolerances past a known place, or it would count as reached before anything new is.
_BEYOND = 3
# An episode is given up after this many steps that bring it to no further cell.
_PATIENCE = 15
_MAX_CELLS = 100_000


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
        self._forward, self._failures = False, 0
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
            self._came_from[cell][self._cell(came_from)] = None
        if self._at_goal is None and np.linalg.norm(place - self._goal) <= self._tolerance:
            self._at_goal = cell

    def next_goal(self, place: Array, arrived: bool, rng: np.random.Generator) -> Array:
        """`arrived` says whether the last episode reached its goal."""
        self._passed, self._idle_steps = set(), 0
        if self._at_goal is None:
            return self._frontier(place, rng)
        way = self._way_back(self._at_goal)
        if self._forward:
            self._distance = int(np.clip(self._distance + (_HARDER if arrived else -_EASIER), 2, len(way)))
            self._failures = 0 if arrived else self._failures + 1
        at_goal = np.linalg.norm(place - self._goal) <= self._tolerance
        self._forward = not at_goal and self._failures < _TRIES
        if self._forward:
            return self._goal
        self._failures = 0
        return self._places[way[self._distance]] if self._distance < len(way) - 1 else self._start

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

    def _way_back(self, last: Cell) -> list[Cell]:
        """The fewest cells by which it has come from the start, last first."""
        first, leads_to, waiting = self._cell(self._start), {last: last}, deque([last])
        while waiting and first not in leads_to:
            for earlier in self._came_from[cell := waiting.popleft()]:
                if earlier not in leads_to and earlier in self._places:
                    leads_to[earlier] = cell
                    waiting.append(earlier)
        way = [first if first in leads_to else last]
        while way[-1] != last:
            way.append(leads_to[way[-1]])
        return way[::-1]

    def _cell(self, place: Array) -> Cell:
        return tuple(np.floor(place / self._tolerance).astype(int).tolist())
