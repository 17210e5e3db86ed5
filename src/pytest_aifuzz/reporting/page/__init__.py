"""The report as one page of HTML, which needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib import metadata, resources

import jinja2
from markupsafe import Markup

from ...core.messages import printable
from .. import tables
from ..description import circumstances, suspect_lines, what_happened
from ..finding_view import STATUSES, FindingView, by_urgency, headline
from ..report import Report
from ..severity import Severity, explanation
from .charts import charts
from .layout import lay_out


def _asset(name: str) -> tuple[Markup, str]:
    """Return a script or a style sheet, with the hash by which the page's policy allows it and no other."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return Markup(text), f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _plain(value: object) -> object:
    """Return a value that the template is about to print, without control characters."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _choices(views: Sequence[FindingView]) -> dict[str, list[tuple[str, int]]]:
    """Return the values that each filter of the page offers, with the number of findings that have them."""
    statuses = Counter(view.status for view in views)
    choices = {"status": [(status, statuses[status]) for status in STATUSES if statuses[status]]}
    severities = Counter(view.entry.severity for view in views)
    choices["severity"] = [(each, severities[each]) for each in Severity if severities[each]]
    for name in ("compiler", "stage", "verdict"):
        choices[name] = sorted(Counter(filter(None, (getattr(e.entry, name) for e in views))).items())
    return choices


def page(
    report: Report | None,
    views: Sequence[FindingView],
    warnings: Sequence[str],
    incomplete_because: Sequence[str],
) -> str:
    """Return the HTML of the page. Every text from a program or a compiler is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": "{:,}".format}
    environment.globals |= {
        "tables": tables,
        "lay_out": lay_out,
        "circumstances": circumstances,
        "explanation": explanation,
        "what_happened": what_happened,
        "suspect_lines": suspect_lines,
    }
    return environment.get_template("page.html").render(
        report=report,
        views=by_urgency(views),
        warnings=warnings,
        incomplete_because=incomplete_because,
        headline=headline(views, complete=not incomplete_because),
        choices=_choices(views),
        charts=charts(report, views),
        style=_asset("page.css"),
        script=_asset("page.js"),
        version=metadata.version("pytest-aifuzz"),
    )
