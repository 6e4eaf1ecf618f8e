# The public names. `__init__.py` reads this list, and imports each on first use.
from . import plots as plots
from .analysis.fidelity import Fidelity as Fidelity
from .analysis.fidelity import fidelity as fidelity
from .analysis.fidelity import outcome_table as outcome_table
from .analysis.rates import ensemble_rates as ensemble_rates
from .containers.run import Run as Run
from .containers.spikes import Spikes as Spikes
from .errors import BackendError as BackendError
from .errors import Error as Error
from .errors import InputError as InputError
from .errors import SimulationError as SimulationError
from .experiment import Experiment as Experiment
from .experiment import run_protocol as run_protocol
from .io.loading import load as load
from .learning.perception import learn_perception as learn_perception
from .network.circuit import Circuit as Circuit
from .network.circuit import load_circuit as load_circuit
from .run_folder import Result as Result
from .settings import Numbers as Numbers
from .settings import Settings as Settings
from .simulation import build_network as build_network
from .simulation import simulate as simulate
from .theory.brain_state import BrainState as BrainState
from .theory.exact import exact_probabilities as exact_probabilities
from .theory.model import Model as Model
from .theory.steps import Activate as Activate
from .theory.steps import Clear as Clear
from .theory.steps import Repeat as Repeat
from .theory.steps import Sample as Sample
from .theory.steps import Show as Show
from .theory.steps import Step as Step

__version__: str
