"""The reasons for which a GPU lowers its clock, as `gpu` events name them."""

LOADED_PCT = 50  # the utilization from which a GPU counts as under load
# No healthy GPU works under this clock. One of 70 W at its power cap comes nearest.
LOW_CLOCK_MHZ = 500
# A power cap that holds the clock under this, while the GPU draws under this share of its limit, acts too early.
EARLY_CAP_MHZ, EARLY_CAP_SHARE = 1200, 0.6
# The hardware itself cuts the clock to half or less. The driver sets hw_slowdown together with each of the others.
HARDWARE_SLOWDOWNS = frozenset({"hw_thermal", "power_brake", "hw_slowdown"})
REASONS = {
    "hw_thermal": "hardware thermal slowdown",
    "sw_thermal": "software thermal slowdown",
    "power_brake": "power brake",
    "hw_slowdown": "hardware slowdown",
    "power_cap": "power cap",
}
