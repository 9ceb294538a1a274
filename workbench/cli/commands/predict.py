"""`workbench predict`."""

from pathlib import Path

import click

from workbench import api
from workbench.analysis.predict import prediction
from workbench.cli import options
from workbench.cli.output import print_json
from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.suite.link_speed import parse_bit_s


@click.command()
@click.argument("recording", type=options.PATH, metavar="REC")
@click.option("--model", required=True, metavar="M", help="A model that the recording has mimic results of.")
@click.option("--node-count", required=True, type=click.IntRange(2, 100_000), metavar="N", help="How many nodes.")
@click.option("--link", required=True, metavar="SPEED", help="Each node's link, as in 25Gbit.")
@click.option("--dataset", metavar="D", help="Needed if the model has several.")
@options.json
def predict(recording: Path, model: str, node_count: int, link: str, dataset: str | None, json: bool) -> None:
    """Predict communication time on a setup that was not measured."""
    link_gbit = parse_bit_s(link) / 1e9
    report = api.read(recording).report()
    found = prediction.predict(
        report.mimic, model=model, dataset=dataset, nodes=node_count, link_gbit=link_gbit, simulated=report.simulated
    )
    if json:
        print_json([found])
        return
    time = units.microseconds
    setup = f"{found.model} on {found.dataset}, {node_count} nodes at {units.gigabits(link_gbit)}"
    interval = f"90% interval {time(found.low_us)} to {time(found.high_us)}"
    lines = [
        f"{setup} (SIMULATED)" if found.simulated else setup,
        f"  Backward pass and allreduce: {time(found.framework_us)} ({interval})",
        f"  Without the framework (mimic): {time(found.mimic_us)}",
        f"  Bound by {'the network' if found.bound == 'network' else 'compute and the framework, not the link'}.",
    ]
    if found.enough_link_gbit:
        lines.append(f"  Past {units.gigabits(found.enough_link_gbit)}, a faster link saves under 5%.")
    lines.append(f"  Fitted to {found.results_used} results, with a {found.shape}-shaped cost over nodes.")
    print("\n".join(map(one_line, [*lines, *found.warnings])))
