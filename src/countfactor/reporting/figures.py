"""The report's figures, as images that lie inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

from countfactor.pl.style import off_screen

# Text stays text, so the browser's fonts draw the scripts that Matplotlib's lack.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "countfactor", "svg.image_inline": True}


def inline_figure(draw: Callable[..., Axes], *arguments: Any, **options: Any) -> str:
    """The data URL of what `draw` plots. No window opens, and pyplot's figures are left alone."""
    image = io.BytesIO()
    with off_screen(), mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure: Any = draw(*arguments, **options).figure
        figure.savefig(image, format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
