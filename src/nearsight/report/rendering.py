"""Filling in templates. Every value is escaped, so a user's labels stay text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nearsight.report import sentences

_TEMPLATES = Environment(
    loader=PackageLoader("nearsight.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    number=sentences.format_number,
    bound=sentences.format_bound,
    discount=sentences.format_discount,
    doubt=sentences.format_doubt,
    settings=sentences.format_settings,
    setting_name=sentences.setting_name,
    count="{:,}".format,
)


def render(template: str, **values: object) -> str:
    """Fill in one of the files in `templates`."""
    return _TEMPLATES.get_template(template).render(values)
