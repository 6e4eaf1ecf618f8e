"""The commands `ask` and `tell`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from snn_tb.cli import common
from snn_tb.cli.common import print_summary, print_table, show_progress

RUN_SUFFIX = ".nc"


def query_model(
    model: Annotated[Path, Argument(help="Query this model from `snn-tb learn`.")],
    subject: Annotated[str, Argument(help="Ask about this entity, or for a table about this label of any column.")],
    predicate: Annotated[str, Argument(help="Ask for this predicate, or for a table for this label column.")],
    inverse: Annotated[bool, Option("--inverse", help="Ask which entities have this relation to SUBJECT.")] = False,
    time: Annotated[str | None, Option(help="Recall from this date's episode instead of from all times.")] = None,
    trials: Annotated[int, Option(help="Simulate this many trials, each of which samples one answer.")] = 200,
    temperature: Annotated[float, Option(help="Sample the answer at this softmax temperature.")] = 1.0,
    circuit: common.CircuitName = "regular",
    backend: common.Backend = "cpu",
    seed: common.Seed = 0,
    out: Annotated[Path | None, Option(help="Save the run to this run directory, or to this .nc file.")] = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Query a model in a spiking simulation, and print the frequency of each answer."""
    from snn_tb.io.loading import load_model
    from snn_tb.learning.query import compile_query, count_answers
    from snn_tb.network.simulation import simulate

    if out:
        _require_output(out, force, model, circuit)
    title = f"? {predicate} {subject}" if inverse else f"{subject} {predicate} ?"
    with show_progress():
        loaded = load_model(model)
        steps = compile_query(loaded, subject, predicate, inverse, time, temperature)
        answers, fidelity = count_answers(run := simulate(loaded, steps, trials, seed, backend, circuit))
        question = {"subject": subject, "predicate": predicate, "trials": trials}
        summary = question | {"answers": answers.to_dict("records")} | fidelity.to_dict()
        if out and out.suffix == RUN_SUFFIX:
            run.save(out, force)
        elif out:
            from snn_tb.experiments.result import Result

            Result(run, summary, tables={"answers": answers}, about=f"The answers to: {title}").save(out, force)
    if as_json:
        print(json.dumps(summary | ({"out": str(out)} if out else {})))
        return
    rows = [(row.label, f"{row.frequency:.3f}", f"{row.probability:.3f}") for row in answers.head(15).itertuples()]
    print_table(title, [("answer", "frequency", "exact"), *rows])
    print(f"{len(answers)} answers in {trials} trials; {trials - fidelity.valid_trials} trials had no single winner.")
    if out:
        print(f"Wrote {out}. Open it with `snn-tb view`.")


def tell_fact(
    model: Annotated[Path, Argument(help="Teach this model of facts from `snn-tb learn`.")],
    subject: Annotated[str, Argument(help="Give the fact this subject. An unknown name gets a new index.")],
    predicate: Annotated[str, Argument(help="Give the fact this predicate.")],
    object: Annotated[str, Argument(help="Give the fact this object, which replaces any earlier answer.")],
    out: Annotated[Path, Option(help="Write the model to this file. It may be MODEL itself, with --force.")],
    circuit: common.CircuitName = "regular",
    backend: common.Backend = "cpu",
    seed: common.Seed = 0,
    force: Annotated[bool, Option("--force", help="Replace an earlier model file.")] = False,
    as_json: common.Json = False,
) -> None:
    """Teach a model one fact in a spiking simulation, or correct one, without changing its other answers."""
    from snn_tb._utils import overwriting, storage
    from snn_tb.io.loading import load_model
    from snn_tb.learning.told_facts import DOMAIN, tell

    storage.require_file(out, force)
    overwriting.require_earlier_output(out, "model")
    with show_progress():
        earlier = load_model(model)
        taught = tell(earlier, subject, predicate, object, seed=seed, backend=backend, circuit=circuit)
        taught.save(out, force)
    new_names = [
        name for domain in ("entity", "predicate") for name in taught.domains[domain][len(earlier.domains[domain]) :]
    ]
    summary = {"subject": subject, "predicate": predicate, "object": object, "new_names": new_names}
    print_summary(str(model), summary | {"told_facts": len(taught.domains[DOMAIN])}, out, as_json)


def _require_output(out: Path, force: bool, *inputs: object) -> None:
    """Raise `InputError` or `WriteError` unless saving a run to `out` would replace at most an earlier run."""
    from snn_tb._utils import overwriting, storage

    if out.suffix != RUN_SUFFIX:
        common.choose_output_directory(out, "ask", force, *inputs)
        return
    storage.require_file(out, force)
    overwriting.require_not_input(out, overwriting.select_paths(*inputs))
    overwriting.require_earlier_output(out, "run")
