import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbclient
import nbformat
import psutil
import pytest

from tests.conftest import ROOT
from tests.test_docs import samples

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


def python_of(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]:
        if candidate and subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return candidate
    return pytest.skip(f"this machine has no Python {version}")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_the_readme_runs_as_written_after_an_install(version, source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments, **changes):
        command = [tmp_path / "venv" / "bin" / "python", *arguments]
        options = {"cwd": tmp_path, "env": environment | changes, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    subprocess.run([python_of(version), "-m", "venv", tmp_path / "venv"], check=True)
    address = ROOT.as_uri().replace("file://", "git+file://localhost")  # the pip of Python 3.11 wants a host
    if source == "wheel":
        run("-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (wheel,) = tmp_path.glob("*.whl")
        assert "ppl/py.typed" in zipfile.ZipFile(wheel).namelist()
        address = wheel.as_uri()
    run("-m", "pip", "install", "--quiet", "--no-compile", f"ppl-ocl[examples] @ {address}")
    (tmp_path / "readme.py").write_text("\n".join([*samples(ROOT / "README.md"), "print(ppl.__file__)"]))
    assert str(tmp_path) in run("readme.py") and (tmp_path / "oats.png").exists()
    if "OCL_ICD_VENDORS" not in environment:  # which a CPU too new for the wheel's driver needs
        (tmp_path / "no-drivers").mkdir()
        glm = "ppl.distributions.PoissonLogGLM([[1.0]], 0.0, [0.0], backend='opencl')"
        code = f"import ppl; print({glm}.total_log_prob([0]))"
        assert float(run("-c", code, OCL_ICD_VENDORS=str(tmp_path / "no-drivers"))) == pytest.approx(-1)


def test_the_example_runs_on_the_kernels_with_no_warning(tmp_path):
    command = [sys.executable, ROOT / "examples" / "delays.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "by opencl on" in run.stdout and (tmp_path / "delays.png").exists()
    assert "sd_dest " in run.stdout and "..." not in run.stdout and "Warning" not in run.stderr


@pytest.mark.skipif(psutil.virtual_memory().total < 14e9, reason="the workers need 10 GB for 1.5 GB of x")
def test_the_client_never_holds_the_rows(python):
    code = """
        from pathlib import Path
        import dask.dataframe as dd
        import ppl
        from benchmarks.cluster import COLUMNS, growth, local_client, logistic, write

        if __name__ == "__main__":
            (folder := Path("rows")).mkdir()
            with local_client(2) as client:
                client.submit(write, folder.resolve(), 6_000_000).result()
                frame = dd.read_parquet(folder)
                mode, grown = growth(lambda: ppl.maximum_likelihood(logistic(frame[COLUMNS], frame["y"])))
            print(grown, mode.params["beta"][0], mode.summary()["stderr"].iloc[1])
            for file in folder.iterdir():
                file.unlink()
    """
    grown, estimate, error = map(float, python(code).stdout.split())
    assert grown < 400e6 and abs(estimate - 1) < 4 * error < 0.01
