"""A metric's labels as text: `dtype=bf16`, or `B=64/mode=eager` for several."""

from collections.abc import Mapping

from workbench.protocol.events import Metric


def labels_of(event: Metric) -> dict[str, str]:
    labels = {} if event.dtype is None else {"dtype": event.dtype}
    for label in event.labels:
        name, _, value = label.partition("=")
        labels[name] = value
    return labels


def parse_labels(text: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split("/") if part)
    return {name: value for name, _, value in pairs}


def metric_key(metric: str, labels: Mapping[str, str]) -> str:
    """As expectation and reference files name a metric: `gemm_tflops/dtype=bf16`."""
    return "/".join([metric, *(f"{name}={value}" for name, value in labels.items())])


def key_matches(key: str, metric: str, labels: Mapping[str, str]) -> bool:
    """A key need not give every label. It then stands for all values of the others."""
    if key != metric and not key.startswith(f"{metric}/"):
        return False
    return parse_labels(key.removeprefix(metric)).items() <= labels.items()
