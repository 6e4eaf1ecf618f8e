"""Write protocols/published/ from `SNN_TB_DATA`: `python -m benchmarks.published_summaries [PROTOCOL ...]`."""

import json
import os
import sys
from pathlib import Path

import snn_tb as tb
from snn_tb.experiments.fitting.compare import list_comparable_protocols, load_paradigm
from snn_tb.experiments.fitting.reference import compute_references

DIRECTORY = Path(__file__).parents[1] / "protocols" / "published"


def write_summaries(protocol: str, data_directory: Path) -> None:
    """Write the measures of each study of `protocol`, with their intervals and split-half differences."""
    paradigm, references = load_paradigm(protocol), []
    for study in paradigm.studies:
        data = paradigm.read_data(tb.Source(data_directory / study.path))
        references += [reference.to_dict() for reference in compute_references(paradigm, *data, study.citation)]
    (DIRECTORY / f"{protocol}.json").write_text(json.dumps(references, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or list_comparable_protocols():
        write_summaries(name, Path(os.environ["SNN_TB_DATA"]))
