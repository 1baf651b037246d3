import subprocess
import sys


def test_django_setup_imports_no_slow_library():
    script = "import sys, django; django.setup(); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert ("toolhub.wiring" in modules, modules & {"mcp", "numpy", "onnxruntime", "plotly"}) == (True, set())
