"""`--select` and `--exclude`."""

from collections.abc import Iterator

from workbench.suite.errors import nearest, repr_short
from workbench.suite.inheritance import tags_of
from workbench.suite.merging import Tree


class Selection:
    def __init__(self, configs: Tree, select: str, exclude: str) -> None:
        self._labels = {name: _labels(name, config) for name, config in configs.items()}
        self._select, self._exclude = _terms(select), _terms(exclude)

    def wants(self, name: str) -> bool:
        labels = self._labels[name]
        return (not self._select or not labels.isdisjoint(self._select)) and labels.isdisjoint(self._exclude)

    def names(self, name: str) -> bool:
        return name in self._select and self.wants(name)

    def unmatched(self) -> Iterator[str]:
        known = set().union(*self._labels.values())
        for flag, terms in (("--select", self._select), ("--exclude", self._exclude)):
            for term in terms:
                if term not in known:
                    hint = nearest(term, known - {"*"})
                    yield f"{flag} {repr_short(term)} matches no benchmark, group or tag; {hint}"


def _terms(text: str) -> list[str]:
    return [term.strip() for term in text.split(",") if term.strip()]


def _labels(name: str, config: Tree) -> set[str]:
    groups = [config.get(key) for key in ("group", "install_group", "definition")]
    return {"*", name, *tags_of(config.get("tags")), *(str(group) for group in groups if isinstance(group, str | int))}
