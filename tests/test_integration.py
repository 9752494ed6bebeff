import os
import subprocess
import sys
import venv
import zipfile

import nbclient
import nbformat
import pytest

from tests.conftest import ROOT

pytestmark = [pytest.mark.integration, pytest.mark.timeout(1500)]


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbclient.execute(nbformat.read(path, as_version=4), timeout=1200)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("ConvergenceWarning" in output.get("text", "") for output in outputs)


@pytest.mark.parametrize("prefix", [[], ["taskset", "-c", "0"]], ids=["all cores", "one core"])
def test_the_short_soak(prefix):
    command = [*prefix, sys.executable, "-m", "benchmarks.soak", "--calls=50000", "--models=8"]
    assert (
        "flat memory"
        in subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout
    )


def test_a_wheel_and_a_git_install_run_rand_with_no_system_driver(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    (tmp_path / "no-drivers").mkdir()
    (tmp_path / "rand.py").write_bytes((ROOT / "examples" / "rand.py").read_bytes())
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
        "OCL_ICD_VENDORS": str(tmp_path / "no-drivers")
    }

    def run(*arguments):
        command = [tmp_path / "venv" / "bin" / "python", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    run("-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert {"ppl/py.typed", "ppl/ocl/kernels/cpu.cl", "ppl/ocl/kernels/gpu.cl"} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
    for source in (f"{wheel}[examples]", f"git+{ROOT.as_uri()}"):
        run("-m", "pip", "install", "--quiet", source)
        assert "gradients, jax on" in run("rand.py")
        run("-m", "pip", "uninstall", "--quiet", "--yes", "ppl-ocl")
