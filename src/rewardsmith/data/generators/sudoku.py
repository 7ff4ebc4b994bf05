"""Sudoku grids that have exactly one solution."""

import math
import random
from functools import cache
from typing import Annotated

from pydantic import Field

from rewardsmith.core.grouping import chunked
from rewardsmith.core.records import Task
from rewardsmith.data.generators.drawing import DEFAULT_SIZE, Problem, Size, Split, draw_tasks

# A grid is a list of its cells, row by row, with 0 for a blank.
Grid = list[int]

_SIDE_AND_BLANKS = {
    1: (4, 6),
    2: (4, 10),
    3: (6, 14),
    4: (6, 22),
    5: (9, 30),
    6: (9, 40),
    7: (9, 50),
}
_PROMPT = (
    "Solve this Sudoku, where _ is a blank. Each row, each column and each box of {height} rows by "
    "{width} columns must hold the digits 1 to {side} once.\n\n{grid}\n\n"
    "Put the finished grid, one row to a line, between <answer> and </answer>."
)


def sudoku(
    *,
    size: Size = DEFAULT_SIZE,
    seed: int = 0,
    split: Split = "train",
    level: Annotated[int, Field(ge=1, le=len(_SIDE_AND_BLANKS))] = 1,
) -> list[Task]:
    """Sudoku with one solution, from 4 by 4 with 6 blanks (level 1) to 9 by 9 with 50 (level 7)."""
    side, blanks = _SIDE_AND_BLANKS[level]
    height, width = _box_shape(side)

    def draw(rng: random.Random) -> Problem:
        puzzle = None
        while puzzle is None:
            solution = [0] * side**2
            _fill(solution, rng)
            puzzle = _with_blanks(solution, blanks, rng)
        grid, solved = _show(puzzle), _show(solution)
        prompt = _PROMPT.format(height=height, width=width, side=side, grid=grid)
        # The solution decides the split, so that no test answer was ever a training answer.
        return Problem(grid, prompt, solved, {"puzzle": grid}, family=solved)

    return draw_tasks("sudoku", draw, size=size, seed=seed, split=split)


@cache
def units(side: int) -> dict[str, list[int]]:
    """The cells of each row, column and box, by a name such as "row 3"."""
    found: dict[str, list[int]] = {}
    height, width = _box_shape(side)
    for cell in range(side**2):
        row, column = divmod(cell, side)
        box = row // height * height + column // width
        for name in (f"row {row + 1}", f"column {column + 1}", f"box {box + 1}"):
            found.setdefault(name, []).append(cell)
    return found


def _box_shape(side: int) -> tuple[int, int]:
    height = math.isqrt(side)
    return height, side // height


@cache
def _peers(cells: int) -> list[tuple[int, ...]]:
    """For each cell, the others that may not hold the same digit."""
    every_unit = units(math.isqrt(cells)).values()
    return [
        tuple({other for unit in every_unit if cell in unit for other in unit} - {cell})
        for cell in range(cells)
    ]


def _with_blanks(solution: Grid, blanks: int, rng: random.Random) -> Grid | None:
    """Blank random cells while the solution stays the only one. None if too few allow it."""
    puzzle = list(solution)
    for cell in rng.sample(range(len(puzzle)), len(puzzle)):
        if not _has_another_solution(puzzle, cell):
            puzzle[cell] = 0
        if puzzle.count(0) == blanks:
            return puzzle
    return None


def _has_another_solution(puzzle: Grid, cell: int) -> bool:
    """Whether the grid could be finished with a different digit in a filled cell."""
    rivals = [digit for digit in _candidates(puzzle, cell) if digit != puzzle[cell]]
    return any(_fill([*puzzle[:cell], digit, *puzzle[cell + 1 :]]) for digit in rivals)


def _candidates(grid: Grid, cell: int) -> list[int]:
    taken = {grid[peer] for peer in _peers(len(grid))[cell]}
    return [digit for digit in range(1, math.isqrt(len(grid)) + 1) if digit not in taken]


def _fill(grid: Grid, rng: random.Random | None = None) -> bool:
    """Finish the grid in place by backtracking, at random if given `rng`. False if it cannot be."""
    if 0 not in grid:
        return True
    # Filling an empty grid backtracks little, so it is not worth a search for the best cell.
    cell = grid.index(0) if rng else _tightest_blank(grid)
    digits = _candidates(grid, cell)
    if rng:
        rng.shuffle(digits)
    for digit in digits:
        grid[cell] = digit
        if _fill(grid, rng):
            return True
    grid[cell] = 0
    return False


def _tightest_blank(grid: Grid) -> int:
    choices = {}
    for cell in (cell for cell, digit in enumerate(grid) if not digit):
        choices[cell] = len(_candidates(grid, cell))
        if choices[cell] <= 1:
            return cell
    return min(choices, key=choices.__getitem__)


def _show(grid: Grid) -> str:
    rows = chunked(grid, math.isqrt(len(grid)))
    return "\n".join(" ".join(str(digit or "_") for digit in row) for row in rows)
