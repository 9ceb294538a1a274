"""Asks every agent whether, and when, a job was on its GPUs."""

from typing import NamedTuple

from workbench.fleet.fleet import Fleet
from workbench.fleet.link import Link
from workbench.fleet.recall import Window
from workbench.protocol.messages import FindJob
from workbench.protocol.steady_clock import steady_time


class Sighting(NamedTuple):
    link: Link
    first: float
    last: float


def search_job(fleet: Fleet, job: str, window: Window) -> tuple[list[Sighting], list[Link]]:
    """Each node's sightings, and the nodes that could not be asked to the end."""

    def search(after: int | None) -> FindJob:
        now = steady_time()
        return FindJob(job=job, since_s=now - window.since, until_s=now - (window.until or now), after=after)

    calls = {link: link.call("", search(None)) for link in fleet.links if link.status == "up"}
    sightings, unasked = [], [link for link in fleet.links if link not in calls]
    while calls:
        fleet.poll(0.02)
        now = steady_time()
        for link, call in list(calls.items()):
            if call.reply is None and not link.is_given_up:
                continue
            del calls[link]
            if call.reply is None or call.reply.refusal:
                unasked.append(link)
                continue
            if seen_s := call.reply.seen_s:
                sightings.append(Sighting(link, now - seen_s[0], now - seen_s[1]))
            if call.reply.go_on_after is not None:
                calls[link] = link.call("", search(call.reply.go_on_after))
    return sightings, unasked
