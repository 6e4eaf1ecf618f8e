"""Regenerate the manual's generated sections: `python -m docs.tooling.generate`.

A section lies between `<!-- generated: NAME [ARGUMENT] -->` and `<!-- end generated -->`. `GENERATORS[NAME]` yields
its paragraphs.
"""

import re
from pathlib import Path

from docs.tooling import references, results
from docs.tooling.hooks import DOCS

SECTION = re.compile(r"(?s)(<!-- generated: ([^>]+) -->).*?(<!-- end generated -->)")

GENERATORS = {
    "api": references.format_api,
    "commands": references.format_commands,
    "model-tables": references.format_model_tables,
    "settings": references.format_settings,
    "cortical-scores": results.format_cortical_scores,
    "likelihood-scores": results.format_likelihood_scores,
    "outside-network": results.format_outside_network,
    "protocol-scores": results.format_protocol_scores,
    "recovery": results.format_recovery,
    "score-counts": results.format_score_counts,
    "scores": results.format_scores,
    "timing-conditions": results.format_timing_conditions,
    "timings": results.format_timings,
}


def render_page(path: Path) -> str:
    """Return the text of the page at `path`, with each generated section computed from the current code and data."""

    def render_section(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        return "\n\n".join([match[1], *map(str.strip, GENERATORS[name](*arguments)), match[3]])

    return SECTION.sub(render_section, path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in sorted(DOCS.rglob("*.md")):
        if (text := render_page(page)) != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            print(f"Updated {page.relative_to(DOCS.parent)}")
