from typing import NamedTuple

import pytest

from countfactor.solvers.driver import Ascent, Schedule, climb


class Point(NamedTuple):
    x: float

    @property
    def objective(self):
        """Peaks of height 0 at x = 0 and 1 at x = 10."""
        return max(-(self.x**2), 1 - (self.x - 10) ** 2)


def stepping(rate):
    def advance(point, pace):
        peak = 10 if point.x > 4.95 else 0
        return Point(point.x + rate * pace.length * (peak - point.x))

    return advance


def test_steps_that_overshoot_are_discarded_and_shortened():
    ascent = climb(stepping(2.5), Ascent(Point(1.0)), Schedule(200, 1e-9))
    assert ascent.converged
    assert ascent.best.x == pytest.approx(0, abs=1e-3)
    assert list(ascent.objectives) == sorted(ascent.objectives)


def test_max_iter_ends_an_ascent_unconverged():
    ascent = climb(stepping(0.01), Ascent(Point(1.0)), Schedule(5, 1e-9))
    assert (len(ascent.objectives), ascent.converged) == (5, False)


@pytest.mark.parametrize(("start", "elsewhere"), [(1.0, 7.0), (9.0, 3.0)])
def test_a_detour_is_kept_only_if_it_ends_higher(start, elsewhere):
    schedule = Schedule(200, 1e-9)
    ascent = climb(stepping(0.5), Ascent(Point(start)), schedule, lambda _: Point(elsewhere))
    assert ascent.converged
    assert ascent.best.x == pytest.approx(10, abs=1e-3)
    assert list(ascent.objectives) == sorted(ascent.objectives)
