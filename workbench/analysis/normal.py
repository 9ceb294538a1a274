"""What is normal here. Every check, table and chart asks `normal`."""

import msgspec

from workbench.analysis.results import Source

_SAME_SHARE = 0.02  # like parts that are this close to a stated figure confirm it


class Normal(msgspec.Struct, frozen=True, gc=False):
    value: float
    source: Source


def normal(
    *,
    site: float | None = None,
    catalogue: float | None = None,
    own: float | None = None,
    siblings: float | None = None,
    peers: float | None = None,
    higher_is_better: bool = True,
) -> Normal | None:
    """The first of the site's figure, the catalogue's and the part's `own`, raised by like parts that do better.

    Siblings are on the same node, and peers on like nodes. They never lower it, so a fault that all share still shows.
    """
    found = None
    if site is not None:
        found = Normal(site, "site")
    elif catalogue is not None:
        found = Normal(catalogue, "catalogue")
    elif own is not None:
        found = Normal(own, "self")
    if siblings is not None and _raises(siblings, found, higher_is_better=higher_is_better):
        found = Normal(siblings, "siblings")
    if peers is not None and _raises(peers, found, higher_is_better=higher_is_better):
        found = Normal(peers, "peers")
    return found


def _raises(value: float, stated: Normal | None, *, higher_is_better: bool) -> bool:
    if stated is None:
        return True
    return value > stated.value * (1 + _SAME_SHARE) if higher_is_better else value < stated.value * (1 - _SAME_SHARE)
