"""The views, each a digit key. One is imported when it is first shown, so that the first frame comes sooner."""

VIEWS = {
    "Overview": "overview:Overview",
    "Node": "node:NodeDetail",
    "Suite": "suite:SuiteResults",
    "Ticks": "ticks:TicksSweeps",
    "Collectives": "collectives:CollectiveSweeps",
    "Events": "events:Events",
    "Findings": "findings:FindingsView",
    "Mimic": "mimic:MimicResults",
}
