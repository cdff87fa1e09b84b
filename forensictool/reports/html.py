"""Formats report.html, which needs no other file. It reads no evidence: its images are given to it."""

import base64
import hashlib
import re
import shlex
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import Any

import jinja2
from markupsafe import Markup, escape

from forensictool import formatting
from forensictool.analyses import get_analysis
from forensictool.analyses.base import ComparisonImages, Finding, Illustration, Section
from forensictool.analyses.findings import list_findings
from forensictool.inference.model_file import ModelFile
from forensictool.reports import charts, messages, methods
from forensictool.reports.seal import SEAL_PLACEHOLDER


def render_page(sections: Sequence[Section], header: dict[str, Any], detector: ModelFile | None) -> str:
    """Return the page, with `SEAL_PLACEHOLDER` in place of the seal. `header` holds report.json's members."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("forensictool.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else formatting.escape_controls(str(value)),
    )
    environment.globals |= {
        "charts": charts,
        "count_figure": count(1).__next__,
        "detector": detector,
        "formatting": formatting,
        "get_analysis": get_analysis,
        "get_illustrations": _get_illustrations,
        "list_findings": list_findings,
        "messages": messages,
        "methods": methods,
    }
    environment.filters |= {
        "mark_commands": _mark_commands,
        "format_span": formatting.format_span,
        "summarize": messages.summarize_result,
    }
    style, *scripts = (
        files("forensictool.reports").joinpath("page", name).read_text("utf-8")
        for name in ("style.css", "controls.js", "player.js")
    )
    script = "\n".join(scripts)
    return environment.get_template("report.html").render(
        sections=sections,
        header=header,
        command_line=shlex.join(header["command"] or ()),
        seal=Markup(SEAL_PLACEHOLDER),
        style=Markup(style),
        script=Markup(script),
        script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _mark_commands(text: str) -> Markup:
    """Escape `text`, and set each ftool command that it has in backticks as code."""
    return Markup(re.sub(r"`(ftool [a-z -]+)`", r"<code>\1</code>", escape(formatting.escape_controls(text))))


def _get_illustrations(
    finding: Finding, images: ComparisonImages | dict[str, Any] | None
) -> list[Illustration]:
    """`images` are those of a `localize` result, or of an `examine` result, which holds several of them."""
    if isinstance(images, dict):
        images = images["localize"].get(finding.comparison and finding.comparison.original_sha256)
    return images.illustrations[finding.kind] if isinstance(images, ComparisonImages) else []
