"""A change of a node's verdict, as it is printed and posted."""

import html
import re
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from workbench.analysis.node_names import fold_names
from workbench.analysis.results import Action, CauseCode, Verdict
from workbench.analysis.verdicts.node_verdict import NodeVerdict
from workbench.protocol.text import one_line

_MOST_LINES = 12
_LONGEST_LINE = 1000
_LONGEST_HOST_LIST = 200
_MENTION = re.compile(r"@(?=(?:all|channel|everyone|here)\b)", re.IGNORECASE)


class Message(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """`text` is for a chat: Slack shows it, and with `mrkdwn` false it takes nothing in it for formatting."""

    time: float
    simulated: bool
    text: str
    mrkdwn: bool = False


class VerdictChange(Message, frozen=True, kw_only=True, tag="verdict_change"):
    node: str
    was: Verdict | None  # None for the node's first
    verdict: Verdict
    action: Action | None
    reasons: tuple[str, ...]
    codes: tuple[CauseCode, ...]

    @property
    def line(self) -> str:
        """For a terminal or a log."""
        return html.unescape(self.text)


class NodeChange(msgspec.Struct, frozen=True):
    node: str
    was: Verdict | None
    verdict: Verdict
    action: Action | None
    codes: tuple[CauseCode, ...]


class VerdictChanges(Message, frozen=True, kw_only=True, tag="verdict_changes"):
    changes: tuple[NodeChange, ...]


def verdict_change(node: str, was: Verdict | None, now: NodeVerdict, time: float, *, simulated: bool) -> VerdictChange:
    line = _headline(node, was, now.verdict, now.action)
    if now.causes:
        first, *others = now.causes
        line += f" {first.summary} {first.remedy}"
        line += f" Also: {', '.join(cause.code for cause in others)}." if others else ""
    return VerdictChange(
        time=time,
        simulated=simulated,
        text=_chat_text([line], simulated=simulated),
        node=node,
        was=was,
        verdict=now.verdict,
        action=now.action,
        reasons=now.reasons,
        codes=tuple(cause.code for cause in now.causes),
    )


def joined(changes: Sequence[VerdictChange]) -> VerdictChanges:
    """One message for many. Its text has each node's latest change, with a line for those that changed alike."""
    latest = {change.node: change for change in changes}
    alike: dict[tuple[object, ...], list[VerdictChange]] = defaultdict(list)
    for change in sorted(latest.values(), key=lambda each: ("fail", "warn", "pass").index(each.verdict)):
        alike[change.was, change.verdict, change.action, change.codes[:1]].append(change)
    lines = [f"{len(changes):,} changes of verdict on {len(latest):,} node{'s' if len(latest) > 1 else ''}:"]
    for first, *others in list(alike.values())[:_MOST_LINES]:
        names = _shortened(fold_names(each.node for each in (first, *others)), _LONGEST_HOST_LIST)
        headline = _headline(names, first.was, first.verdict, first.action)
        lines.append(" ".join((headline, *(("For example:",) if others and first.reasons else ()), *first.reasons[:1])))
    if unlisted := sum(map(len, list(alike.values())[_MOST_LINES:])):
        lines.append(f"And {unlisted:,} more.")
    simulated = any(change.simulated for change in changes)
    return VerdictChanges(
        time=changes[-1].time,
        simulated=simulated,
        text=_chat_text(lines, simulated=simulated),
        changes=tuple(NodeChange(each.node, each.was, each.verdict, each.action, each.codes) for each in changes),
    )


def _headline(nodes: str, was: Verdict | None, verdict: Verdict, action: Action | None) -> str:
    details = ", ".join(filter(None, (was and f"was {was}", action and f"action: {action}")))
    return f"{verdict.upper()} {nodes} ({details})."


def _chat_text(lines: Sequence[str], *, simulated: bool) -> str:
    """Slack reads links and mentions between < and >. Other chats read a bare @all, which a zero-width space breaks."""
    text = "\n".join(_shortened(one_line(line), _LONGEST_LINE) for line in lines)
    return ("SIMULATED " if simulated else "") + _MENTION.sub("@\u200b", html.escape(text, quote=False))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
