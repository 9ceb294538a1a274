"""Takes in runs in time order, and keeps the standing of every check on every part."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.results import Subject
from workbench.analysis.sign_off.clearing import FULL, IDLE, SHRUNK, Checked, CheckKey, after, combined, key_of
from workbench.analysis.sign_off.earlier_fleet import with_earlier_fleet
from workbench.analysis.sign_off.lost_parts import PRESENCE, presence, was_read
from workbench.analysis.sign_off.parts import NODE, Parts, Slot
from workbench.analysis.sign_off.summary import Visit
from workbench.analysis.verdicts.judging import Judgement, judge
from workbench.analysis.verdicts.node_verdict import faults_by_node, node_verdict

_WHOLE_TIME: CheckKey = ("whole_time", None, None)


class Ledger:
    def __init__(self) -> None:
        self.parts = Parts()
        self.contexts: list[CheckContext] = []  # one for each run
        self.found_in: dict[Fault, int] = {}  # the run

    def add(self, own: CheckContext) -> None:
        gpus: dict[str, list[Subject]] = {name: [] for name in own.state.known_nodes()}
        for gpu in own.gpus:
            gpus[gpu.node or ""].append(gpu.subject)
        self.parts.follow_new_names(gpus)
        known = (self.parts.nodes[name] for name in gpus if name in self.parts.nodes)
        context = with_earlier_fleet(own, self.contexts, {visit.name for node in known for visit in node.history})
        self.contexts.append(own)
        judgement = judge(context)
        counted = faults_by_node(judgement.faults)
        for name in gpus:
            self._add_node(context, name, _checks_by_subject(context, judgement, name, gpus[name]), counted[name])

    def _add_node(
        self, context: CheckContext, name: str, checks: Mapping[Subject, dict[CheckKey, Checked]], counted: list[Fault]
    ) -> None:
        run = len(self.contexts) - 1
        slots = self.parts.place(name, list(checks), run)
        node = self.parts.nodes[name]
        later: dict[Slot, dict[CheckKey, Checked]] = {slots[subject]: own for subject, own in checks.items()}
        for slot, check in presence(context.part(name), node, later, counted):
            later.setdefault(slot, {})[PRESENCE] = check
            counted += check.faults if check.is_open else ()
        if was_read(checks[NODE], "gpu_count"):
            for slot in (each for each in node.slots if each.subject.kind == "gpu" and each.last_seen != run):
                self.parts.take_out(slot)
                slot.is_unknown = False
        if _makes_up_for_lost_time(context, checks[NODE], slots[NODE].checks.get(_WHOLE_TIME)):
            del slots[NODE].checks[_WHOLE_TIME]
        _add_sound_host_parts(node.slots, later, checks[NODE])
        for slot, own in later.items():
            for key, check in own.items():
                slot.checks[key] = after(slot.checks.get(key), check)
                self.found_in |= dict.fromkeys(check.faults, run)
        judged = node_verdict((), counted)
        codes = tuple(dict.fromkeys(cause.code for cause in judged.causes))
        node.history.append(Visit(run=run, verdict=judged.verdict, codes=codes, name=name))


def _add_sound_host_parts(
    slots: Sequence[Slot], later: dict[Slot, dict[CheckKey, Checked]], of_the_node: Mapping[CheckKey, Checked]
) -> None:
    """A host's part, such as a DIMM, has a record only with a fault. Otherwise its node's record stands for it."""
    for slot in (each for each in slots if each.subject.kind not in ("node", "gpu", "cpu_slot", "port")):
        for key in slot.checks.keys() & of_the_node.keys():
            if of_the_node[key].record.outcome == "ok":
                later.setdefault(slot, {}).setdefault(key, of_the_node[key])


def _load(context: CheckContext) -> int:
    if not context.analyses:
        return IDLE
    return SHRUNK if context.state.run and context.state.run.smoke else FULL


def _checks_by_subject(
    context: CheckContext, judgement: Judgement, name: str, gpus: Sequence[Subject]
) -> dict[Subject, dict[CheckKey, Checked]]:
    load = _load(context)
    if any(record.check == "speed" and record.outcome == "unchecked" for record in judgement.records[name]):
        load = IDLE  # The run left it out.
    by_index = {gpu.gpu: gpu for gpu in gpus}
    found: dict[Subject, dict[CheckKey, list[Checked]]] = {each: defaultdict(list) for each in (NODE, *gpus)}
    for place, record in enumerate(judgement.records[name]):
        faults = judgement.record_faults.get((name, place), ())
        counting = tuple(fault for fault in faults if fault.severity != "info" or fault.waiver)
        subject = by_index.get(record.subject.gpu, record.subject) if record.subject.kind == "gpu" else record.subject
        if subject not in found:
            found[subject] = defaultdict(list)
        found[subject][key_of(record)].append(Checked(record, counting, load))
    return {subject: {key: combined(same) for key, same in own.items()} for subject, own in found.items()}


def _makes_up_for_lost_time(context: CheckContext, checks: Mapping[CheckKey, Checked], lost: Checked | None) -> bool:
    """A stretch that was not seen may have held any fault, so it takes a whole run of the same kind."""
    if lost is None or _WHOLE_TIME in checks or context.status == "interrupted":
        return False
    is_whole = not any(each.record.check == "whole_suite" for each in checks.values())
    return is_whole and was_read(checks, "readings") and checks["readings", None, None].load >= lost.load
