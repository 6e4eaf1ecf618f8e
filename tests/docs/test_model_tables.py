"""The model tables describe the Brian2 objects, and their Markdown escapes its cells."""

import gc
import html
import re

import brian2
import markdown
import pandas as pd
import pytest
from brian2.utils.logger import catch_logs
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from docs.tooling.hooks import DOCS, read_code_blocks
from snn_tb._utils import resources
from snn_tb._utils.markdown import format_markdown_table


@pytest.fixture(scope="module")
def example():
    """Return the model, steps and tables of model-tables.md, whose network has every mechanism."""
    namespace = {}
    exec(read_code_blocks("model-tables.md")[0].text, namespace)
    return namespace["model"], namespace["steps"], namespace["tables"]


@pytest.mark.slow
def test_model_table_sizes_match_brian2_objects(example, numpy_target):
    model, steps, tables = example
    network = tb.build_network(model, steps, "concept-cell")
    for table, column, kind in (tables.populations, 1, brian2.NeuronGroup), (tables.connections, 4, brian2.Synapses):
        sizes = {group.name: len(group) for group in network.objects if isinstance(group, kind)}
        assert dict(zip(table["name"], table.iloc[:, column], strict=True)) == sizes
    assert set(tables.connections["name"]) <= set(tables.equations["object"])
    network_page = (DOCS / "network.md").read_text(encoding="utf-8")
    assert [name for name in tables.populations["name"] if f"`{name}`" not in network_page] == []
    values = tables.initial_values.set_index(["object", "variable"])["value"]
    assert (values["top_down", "a"], values["links", "b"]) == ("-2 to 2", "0 to 2")


@pytest.mark.slow
def test_model_tables_reflect_circuit_settings_and_added_objects(example, monkeypatch):
    def add_objects(network):
        noise = brian2.PoissonGroup(4, 7 * brian2.Hz, name="noise")
        cells = brian2.NeuronGroup(
            2, "dv/dt = -v/tau : volt\ngamma : 1 (linked)", name="added", namespace={"tau": 3 * brian2.ms}
        )
        cells.gamma = brian2.linked_var(network["representation_ensembles"], "gamma")
        synapses = brian2.Synapses(noise[:3], cells, "dw/dt = -w/ms : 1 (event-driven)", on_pre="w += 1", name="input")
        synapses.connect()
        synapses.delay = "(1 + j)*ms"
        network.add(noise, cells, synapses)

    model, steps = example[0], [tb.Sample("class")]
    with catch_logs() as warnings:
        tables = tb.model_tables(model, steps, tb.Circuit(index_tau_ms=7, latency_ms=2), extend=add_objects)
        gc.collect()
    assert [message for *_, message in warnings if "'added'" in message] == []
    parameters, connections = tables.parameters.set_index("name"), tables.connections.set_index("name")
    assert parameters.loc[["index_tau", "tau"], "value"].tolist() == ["7 ms", "3 ms"]
    assert "hidden_rate" not in parameters.index
    assert connections.loc["index_axons", "delay"] == "1.5 ms"
    assert connections.loc["input", ["source", "synapses", "delay"]].tolist() == ["noise[0:3]", 6, "1 to 2 ms"]
    assert ["representation_ensembles", "added", "gamma"] in tables.shared_variables.to_numpy().tolist()
    assert ["noise", "rates", "7 Hz"] in tables.initial_values.to_numpy().tolist()
    assert "dw/dt" in tables.equations.query("object == 'input'")["code"].sum()
    monkeypatch.setattr(resources, "get_available_memory", lambda: 1000)
    with pytest.raises(tb.InputError, match="list of synapses"):
        tb.model_tables(model, steps, extend=add_objects)


@given(st.text("a_*`|<>&[]()\\$!#", min_size=1), st.booleans())
def test_markdown_table_escapes_markup_in_cells(text, as_code):
    table = format_markdown_table(pd.DataFrame({"first": [text], "second": ["end"]}), ["first"] if as_code else [])
    cells = re.findall("<td>(.*?)</td>", markdown.markdown(table, extensions=["tables"]))
    contents = [re.sub("^<code>|</code>$", "", cell) for cell in cells]
    assert [*map(html.unescape, contents)] == [text, "end"]
