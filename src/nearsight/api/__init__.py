"""The verbs: each checks its arguments, picks a task and calls down."""

from nearsight.core.results import Result, notebook_html


@notebook_html.register
def _notebook_cell(result: Result) -> str:
    """Draw a result in a notebook. What draws it is loaded only when one is shown."""
    from nearsight.report.html import cell_html
    from nearsight.report.results import Report
    from nearsight.report.sections import Medium

    return cell_html(Report(result, Medium.NOTEBOOK).sections())
