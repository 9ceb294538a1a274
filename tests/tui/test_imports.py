import subprocess
import sys


def test_a_live_view_starts_without_polars_which_would_delay_its_first_frame():
    modules = "workbench.cli.main, workbench.cli.connection, workbench.cli.live, workbench.tui.live_app"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert "textual" in loaded.split()
    assert "polars" not in loaded.split()
