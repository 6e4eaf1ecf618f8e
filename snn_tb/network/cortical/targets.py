"""The populations, projections and receptor classes of the cortical circuit, as targets of interventions."""

from functools import cached_property

import numpy as np
import pandas as pd

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import InputError
from snn_tb.network import sites
from snn_tb.network.cortical import plasticity
from snn_tb.network.cortical.builder import CorticalNetwork
from snn_tb.network.cortical.graph import Links, evaluate_values, get_receptor
from snn_tb.network.cortical.index_layer import ENSEMBLE_SIZE
from snn_tb.network.cortical.probes import CURRENT_SYNAPSES
from snn_tb.network.sites import Site, Targets
from snn_tb.theory.interventions import CellIntervention, Stimulate

LOGIT_POPULATIONS = "detonator", "normaliser", "attention"
"""The cells that receive an index's logit, and therefore the stimulation of its label."""
OUTPUT_POPULATIONS = "detonator", "forcing_detonator", "attention"
"""The cells that are silenced with the whole ensemble of their index."""
WRITING_POPULATIONS = "index", "writer"

_inject_current = sites.create_statement_insertion("v += {}*dt*leak_rate/nats_per_volt")


class CorticalTargets(Targets):
    """The targets in `spec`, which was built from `network`."""

    is_self_paced = True

    def __init__(self, spec: NetworkSpec, network: CorticalNetwork) -> None:
        self.spec, self.network, self.graph = spec, network, network.graph
        self.max_step_count = spec.segments * spec.segment_steps
        self.labels = network.program.model.labels
        self.names = np.array([population.name for population in self.graph.ensemble_populations])
        self.layers = np.array([population.layer for population in self.graph.ensemble_populations])

    def list_cell_targets(self) -> list[str]:
        """Return the names of the layers and populations, and the index labels."""
        return [*dict.fromkeys([*self.layers.tolist(), *self.names.tolist()]), *self.labels]

    def list_synapse_targets(self) -> list[str]:
        """Return the named projections, the receptor classes, and each connected pair of layers or populations."""
        sources, targets = (
            pd.concat(table.assign(name=table[column]) for column in ("layer", "population"))[["name", "trace"]]
            for table in (self._increments, self._drives)
        )
        pairs = sources.drop_duplicates().merge(targets.drop_duplicates(), on="trace")
        projections = (pairs["name_x"] + " -> " + pairs["name_y"]).unique()
        return ["top_down", "bottom_up", *self._increments["receptor"].dropna().unique(), *projections]

    def find_cell_sites(self, intervention: CellIntervention) -> list[Site]:
        """Return a site in each layer that has cells of the target."""
        name, insert = (
            intervention.target,
            _inject_current if isinstance(intervention, Stimulate) else sites.suppress_spikes,
        )
        ensembles = np.arange(len(self.names)).repeat(
            [entry.cells_per_ensemble for entry in self.graph.ensemble_populations]
        )
        if name in self.labels:
            weights, is_involved = self._compute_index_weights(intervention, ensembles)
        else:
            is_involved = (self.layers == name if name in self.layers else self.names == name)[ensembles]
            weights = np.zeros(len(ensembles))
            weights[is_involved] = intervention.select_cells(is_involved.sum())
        layers = self.layers[ensembles]
        return [
            Site(self.spec.network[layer], insert, weights[layers == layer]) for layer in np.unique(layers[is_involved])
        ]

    def _compute_index_weights(
        self, intervention: CellIntervention, ensembles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's weight for an index label, and whether it could have one for any label.

        `ensembles` has the ensemble of each cell of the network.
        """
        index, selected = self.labels.index(intervention.target), intervention.select_cells(ENSEMBLE_SIZE)
        serves_index = np.isin(ensembles, [key for key, value in self.graph.served_indices.items() if value == index])
        if isinstance(intervention, Stimulate):
            is_involved = np.isin(self.names, LOGIT_POPULATIONS)[ensembles]
            return (is_involved & serves_index) * selected.mean(), is_involved
        is_involved = np.isin(self.names, OUTPUT_POPULATIONS)[ensembles]
        weights = is_involved & serves_index & selected.all()
        weights[ensembles == self.network.index_layer.ensembles[index]] = selected
        return weights, is_involved | (self.names == "index")[ensembles]

    def find_synapse_sites(self, name: str) -> list[Site]:
        """Return the sites of the projection or receptor class `name`."""
        increments, drives = self._increments, self._drives
        is_drive = pd.Series(False, drives.index)
        if name == "top_down":
            is_slow_current = increments["trace"].isin(self.network.representation.slow_currents.ravel())
            is_increment = increments["population"].isin(WRITING_POPULATIONS) & is_slow_current
        elif name == "bottom_up":
            is_increment = increments["projection"].str.contains("bottom-up")
        elif " -> " in name:
            is_increment, is_drive = self._select_pair(name)
        else:
            is_increment = increments["receptor"] == name
        site_list = []
        for synapses, mask in is_increment.groupby(increments["synapses"], sort=False):
            if mask.any():
                weights = None if synapses in self._get_plastic_links() else mask.to_numpy()
                site_list.append(Site(self.spec.network[synapses], sites.scale_transmission, weights))
        for synapses in ("currents", CURRENT_SYNAPSES) if is_drive.any() else ():
            if synapses in self.spec.network:
                site_list.append(Site(self.spec.network[synapses], sites.scale_transmission, is_drive.to_numpy()))
        return site_list

    def _select_pair(self, name: str) -> tuple[pd.Series, pd.Series]:
        """Return masks of the increments and drives that carry the projection "source -> target" and no other."""
        tables = self._increments, self._drives
        is_source, is_target = (
            (table["layer"] if end in self.layers else table["population"]) == end
            for table, end in zip(tables, name.split(" -> "), strict=True)
        )
        source_traces, target_traces = self._increments["trace"], self._drives["trace"]
        traces = np.intersect1d(source_traces[is_source], target_traces[is_target])
        diverging = np.intersect1d(traces, target_traces[~is_target])
        if np.isin(diverging, source_traces[~is_source]).any():
            raise InputError(
                f"The projection {name!r} shares its synaptic currents with other sources and targets, so it cannot be "
                "scaled alone. Scale 'top_down', 'bottom_up' or a receptor class, or silence its source."
            )
        return is_source & source_traces.isin(np.setdiff1d(traces, diverging)), is_target & target_traces.isin(
            diverging
        )

    @cached_property
    def _drives(self) -> pd.DataFrame:
        """A row for each synapse of "currents", in its order."""
        return self._tabulate_links(self.graph.drives)

    @cached_property
    def _increments(self) -> pd.DataFrame:
        """A row for each fixed synapse onto a trace, in the order of its Brian2 object, and for each plastic link."""
        graph, parts = self.graph, self._get_plastic_links()
        parts |= {f"{release}_synapses": links for release, links in graph.increments.items()}
        tables = (self._tabulate_links(links).assign(synapses=name) for name, links in parts.items())
        table = pd.concat(tables, ignore_index=True)
        first_trial, sizes = np.zeros(1, int), [len(entry.traces) for entry in graph.projections]
        tau_ms = np.hstack(
            [evaluate_values(entry.tau_ms, first_trial, len(entry.traces)) for entry in graph.projections]
        )[0]
        is_excitatory = np.array([population.cell_type.is_excitatory for population in graph.ensemble_populations])
        receptors = np.array([[get_receptor(sign, tau) for tau in tau_ms] for sign in (False, True)])
        # A trace without a drive is a probe or a modulatory signal, and is no postsynaptic current.
        has_drive = table["trace"].isin(self._drives["trace"])
        receptor = pd.Series(receptors[is_excitatory[table["ensemble"]].astype(int), table["trace"]]).where(has_drive)
        names = np.repeat([entry.name for entry in graph.projections], sizes)
        return table.assign(receptor=receptor, projection=names[table["trace"]])

    def _get_plastic_links(self) -> dict[str, list[Links]]:
        """Return a link to each trace of each plastic Brian2 object. Such an object is always scaled as a whole."""
        network = self.network
        if not len(network.program.recruits):
            return {}
        layer, recognition = network.representation, network.recognition
        ends = {
            plasticity.WEIGHTS[0]: (network.index_layer.ensembles, layer.slow_currents),
            "excitatory_recognition_synapses": (layer.classes, recognition.excitation),
            "inhibitory_recognition_synapses": (recognition.tonic, recognition.inhibition),
            "suppression_recognition_synapses": (recognition.tonic, recognition.suppression),
        }
        return {
            name: [Links(np.full(traces.size, sources.flat[0]), traces.ravel(), 1)]
            for name, (sources, traces) in ends.items()
        }

    def _tabulate_links(self, parts: list[Links]) -> pd.DataFrame:
        ensembles = np.concatenate([part.ensembles for part in parts])
        columns = {"ensemble": ensembles, "trace": np.concatenate([part.traces for part in parts])}
        names = {"population": self.names, "layer": self.layers}
        return pd.DataFrame(columns | {key: pd.Categorical(values).take(ensembles) for key, values in names.items()})
