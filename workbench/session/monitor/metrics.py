"""The latest round, for Prometheus to scrape."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from workbench.analysis.results import Verdict
from workbench.analysis.verdicts.judging import finding_of
from workbench.session.monitor.verdicts import FleetVerdicts, Round

if TYPE_CHECKING:
    from workbench.session.monitor.webhook import Webhook


class MonitorMetrics(Collector):
    def __init__(self, verdicts: FleetVerdicts, webhook: "Webhook | None") -> None:
        self._verdicts = verdicts
        self._webhook = webhook

    def collect(self) -> Iterator[Metric]:
        latest = self._verdicts.latest
        yield from (_verdicts(latest), _findings(latest), _simulated(latest))
        if latest.time:
            yield GaugeMetricFamily("workbench_monitor_last_round_seconds", "Unix time of the last round.", latest.time)
        if self._webhook:
            failed, dropped = self._webhook.failed_posts, self._webhook.dropped_changes
            yield CounterMetricFamily("workbench_webhook_failed_posts", "Posts that failed.", failed)
            yield CounterMetricFamily("workbench_webhook_dropped_changes", "Changes that were given up.", dropped)


def _verdicts(latest: Round) -> Metric:
    family = GaugeMetricFamily("workbench_node_verdict", "1 for the present verdict.", labels=["node", "verdict"])
    for node, present in latest.verdicts.items():
        for verdict in get_args(Verdict):
            family.add_metric([node, verdict], int(verdict == present))
    return family


def _findings(latest: Round) -> Metric:
    labels = ["node", "gpu", "code", "severity", "action"]
    family = GaugeMetricFamily("workbench_finding", "1 while the finding holds.", labels=labels)
    series = {
        (node or "", "" if each.gpu is None else str(each.gpu), each.code, each.severity, each.action or "")
        for each in map(finding_of, latest.faults)
        for node in (each.node, *each.others)
    }
    for values in sorted(series):
        family.add_metric(values, 1)
    return family


def _simulated(latest: Round) -> Metric:
    family = GaugeMetricFamily("workbench_node_simulated", "1 for a node that is simulated.", labels=["node"])
    for node in sorted(latest.simulated):
        family.add_metric([node], 1)
    return family
