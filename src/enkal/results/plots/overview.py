"""A whole result on one page."""

from functools import partial
from typing import Any

from enkal.errors import counted
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.display import COLOURS
from enkal.results.plots import canvas
from enkal.results.plots.fields import field_names, field_panels
from enkal.results.plots.fit import convergence, prediction_panels, residuals
from enkal.results.plots.marginals import marginal_panels, quantities
from enkal.results.plots.pairs import dependence_panel

_MOST_MARGINALS, _MOST_FIELDS, _MOST_OUTPUTS = 8, 2, 4


def overview(result: ResultData, x: Any = None) -> Any:
    fields, panels, outputs = field_names(result), [], prediction_panels(result, x=x)
    if len(fields) < len(contents.parameters(result)):
        shown = quantities(result)
        panels += marginal_panels(shown, _MOST_MARGINALS)
        if result.samples is not None and len(shown) > 1:
            panels.append(dependence_panel(shown))
    panels += [panel for name in fields[:_MOST_FIELDS] for panel in field_panels(result, name)]
    panels += [*outputs[:_MOST_OUTPUTS], partial(residuals, result), partial(convergence, result)]
    title = f"{result.goal.capitalize()} from {counted(result.runs, 'run')}: {result.verdict.level}"
    hidden_outputs = max(len(outputs), len(contents.outputs(result)), _MOST_OUTPUTS) - _MOST_OUTPUTS
    if left_out := len(fields[_MOST_FIELDS:]) + hidden_outputs:
        title += f" ({left_out:,} more fields and outputs are not shown)"
    return canvas.overview(panels, title, COLOURS[result.verdict.level])
