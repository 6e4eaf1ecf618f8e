"""Save a model and a run in the current format: `python -m tests.saved.make`. Run once per new format version.

Each file gets a JSON file with the contents before saving, so the expected values do not depend on `load`.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

import snn_tb as tb
from snn_tb._utils.storage import FORMAT_VERSION

SAVED_DIRECTORY = Path(__file__).parent


def create_complete_model():
    """Create a small model with every optional component."""
    generator = np.random.default_rng(2)

    def draw_values(*shape):
        return generator.normal(size=shape).round(2)

    labels = ["Dog", "Käfer", "shore", "vault"]
    return tb.Model(
        {label: draw_values(3) for label in labels},
        {"animal": labels[:2], "answer": labels[2:]},
        {"Dog": 0.3},
        encoder=[(draw_values(2, 3), draw_values(3))],
        evolution=[(draw_values(3, 2), draw_values(2)), (draw_values(2, 3), draw_values(3))],
        decoder=[(draw_values(3, 2), draw_values(2))],
        modalities={"sight": [0, 1], "sound": [2]},
        upward={"Käfer": draw_values(3)},
        links=[("Dog", "chases", "Käfer", 2.5), (None, "chases", "Dog", -0.5)],
        free_indices=7,
        contexts={"Dog": draw_values(3, 3)},
        layers={"p": ["river", "money"], "f": tb.Layer(["bank"], 2.0, held=True), "answer": labels[2:]},
        memories=[tb.Memory("answer", "f", [[0.5, 0], [0, 0.25]], "p"), tb.Memory("answer", "p")],
        answer="answer",
    )


def create_complete_run():
    """Simulate two trials with every type of step, interventions, spikes, a trace, weights and observations."""
    steps = [
        tb.Prune([1, 1], "answer"),
        tb.ShortTerm(facilitation=0.5, adaptation=0.25),
        tb.Show([[1, 0], [0, 1]]),
        tb.Store("visit"),
        tb.Clear(),
        tb.Activate(["Dog", "Käfer"], alpha=0.5),
        tb.Sample("animal", via="chases"),
        tb.Context("Dog", beta=0.75),
        tb.Evolve(),
        tb.Attend("animal"),
        tb.Show([1, 0], "p"),
        tb.Show([1], "f"),
        tb.Associate([0, 1], "answer"),
        tb.Read(),
        tb.Wait([20, 35.5], decay_ms=80),
        tb.Repeat([tb.Sample("answer", [1, 2])], until=["vault", "shore"], max_cycles=[2, 1]),
        tb.Wait(900, since=13),
        tb.Repeat([tb.Sample("animal")], until=2, max_cycles=2, collapse=[[1], [2]]),
        tb.Teach("animal", "Dog", 0.5),
        tb.Reward("animal", "Käfer", 0.25),
        tb.Categorize("kind", 0.05, capacity=2),
        tb.Bind("chases", "Dog"),
        tb.Prime("chases"),
        tb.Sample("animal"),
    ]
    circuit = tb.Circuit(layer_cells=2)
    options = {"record": ["layers", "q"], "record_trials": [1], "record_every_ms": 50}
    options["interventions"] = [
        tb.Stimulate("Käfer", [0.5, -0.25], stop_ms=300, cells=[0, 3], frequency_hz=20, pulse_ms=10, waveform=[1, 2]),
        tb.Silence("interneurons", start_ms=[10, 20], stop_ms=60, fraction=0.5, trials=[False, True]),
        tb.ScaleSynapses("top_down", 0.5, trials="::2", required=False),
    ]
    run = tb.simulate(create_complete_model(), steps, seed=5, circuit=circuit, **options).with_trial_columns(
        cue=["é", "<b>"]
    )
    return replace(run, observations=pd.DataFrame({"subject": ["a", "b"], "rt_s": [0.25, None], "correct": [1, 0]}))


def describe_contents(saved):
    """Return everything that a model or run exposes through the documented API, as JSON types."""
    description = _describe_model(saved) if isinstance(saved, tb.Model) else _describe_run(saved)
    return json.loads(json.dumps(description, default=_to_json_value))


def _describe_model(model):
    names = "labels", "context_labels", "free_indices", "answer"
    weights = "embeddings", "biases", "upward", "contexts", "encoder", "evolution", "decoder"
    return {
        **{name: getattr(model, name) for name in names},
        **{name: getattr(model.weights, name) for name in weights},
        "domains": dict(model.domains),
        "modalities": dict(model.modalities),
        "links": list(model.links),
        "layers": {name: asdict(layer) for name, layer in model.layers.items()},
        "memories": [asdict(memory) for memory in model.memories],
    }


def _describe_run(run):
    names = "model", "steps", "parameters", "timing", "versions", "trials", "cycles", "final_q", "readouts"
    return {
        **{name: getattr(run, name) for name in (*names, "observations", "interventions")},
        "activity": run.activity("answer"),
        "final_model": run.final_model(1),
        "spikes": {layer: run.spikes(layer) for layer in ("index", "answer")},
        "q": {name: run.trace("q")[name].values for name in ("trial", "time_s")} | {"values": run.trace("q").values},
    }


def _to_json_value(value):
    if isinstance(value, tb.Model):
        return _describe_model(value)
    if isinstance(value, tb.Intervention):
        return {"type": type(value).__name__} | asdict(value)
    if isinstance(value, tb.Step):
        return {"step": type(value).__name__} | value.arguments()
    return value.to_dict("list") if isinstance(value, pd.DataFrame) else value.tolist()


if __name__ == "__main__":
    for kind, saved in {"model": create_complete_model(), "run": create_complete_run()}.items():
        saved.save(SAVED_DIRECTORY / f"{kind}-{FORMAT_VERSION}.nc")
        (SAVED_DIRECTORY / f"{kind}-{FORMAT_VERSION}.json").write_text(json.dumps(describe_contents(saved)) + "\n")
