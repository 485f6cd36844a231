import numpy as np
import pytest
from matplotlib.figure import Figure

import countfactor as cf


def drawn(plot, estimate):
    ax = Figure().subplots()
    assert plot(estimate, ax=ax) is ax
    ax.figure.draw_without_rendering()
    return ax, {line.get_label(): line.get_ydata() for line in ax.lines}


def test_plots_show_the_estimate(planted_values):
    estimate = cf.estimate_rank(planted_values(3), method="changepoint")
    _, lines = drawn(cf.pl.scree, estimate)
    np.testing.assert_array_equal(lines["Counted"], estimate.eigenvalues[:3])
    np.testing.assert_array_equal(lines["Pure noise"], estimate.noise[:33])
    _, lines = drawn(cf.pl.change_means, estimate)
    np.testing.assert_array_equal(lines["Posterior mean"], estimate.change_points.mean)
    ax, _ = drawn(cf.pl.change_probabilities, estimate)
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_array_equal(heights, estimate.change_points.probability)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("X", [np.zeros((5, 5)), [[3]], np.ones((5, 5))])
def test_scree_of_a_degenerate_matrix(X):
    ax, _ = drawn(cf.pl.scree, cf.estimate_rank(X))
    assert ax.get_title().startswith("Rank")


def test_change_plots_need_a_change_point_method(planted_values):
    with pytest.raises(ValueError, match="no change points"):
        cf.pl.change_means(cf.estimate_rank(planted_values(1)))
