"""The figures that follow from the paper's formulas, by number."""

from collections.abc import Callable, Mapping

from nearsight.paper.bound_figures import figure_2, figure_3, figure_4, figure_5
from nearsight.paper.chain_figure import figure_6
from nearsight.paper.drawing import Drawing

FIGURES: Mapping[int, Callable[[], Drawing]] = {
    2: figure_2,
    3: figure_3,
    4: figure_4,
    5: figure_5,
    6: figure_6,
}
