"""Results draw themselves in a notebook. What draws them is loaded only when one is shown."""

from nearsight.core.results import Result, notebook_html


@notebook_html.register
def result_html(result: Result) -> str:
    from nearsight.report.html import cell_html
    from nearsight.report.results import Report
    from nearsight.report.sections import Medium

    return cell_html(Report(result, Medium.NOTEBOOK).sections())
