"""Rates of traffic change from moment to moment, so further digits would only make recordings larger."""


def three_digits(bytes_s: float) -> float:
    return float(round(float(f"{bytes_s:.3g}")))
