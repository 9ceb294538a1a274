"""The nodes that would spoil a job on several nodes for the others."""

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.gpu import presence
from workbench.analysis.checks.site.expectation import stored_expectation
from workbench.analysis.components import COMPONENTS
from workbench.analysis.verdicts.judging import faults_of, standing_faults
from workbench.state.fold import State


def unfit_nodes(state: State) -> dict[str, str]:
    """The reason, by node. An acceptance run keeps out every node that has failed, and any other run a lost GPU's."""
    if state.run and state.run.purpose == "accept":
        analyses = AnalysisCache().analyses(state, live=True)
        context = CheckContext(state, list(analyses.values()), live=True, expected=stored_expectation(state.run))
        faults = list(filter(_spoils_others, standing_faults(context)))
    else:
        faults = [each for each in faults_of(CheckContext(state), presence.answers) if each.code == "gpu_lost"]
    return {each.part.node: each.message for each in reversed(faults) if each.severity == "error" and each.part.node}


def _spoils_others(fault: Fault) -> bool:
    """Of a slow group, no member is known to be at fault."""
    if fault.others or fault.code in ("job_failed", "not_checked", "gpu_unsupported", "expectation"):
        return False
    return fault.component is None or COMPONENTS[fault.component].spoils_others
