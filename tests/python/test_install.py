import pytest
import torch

import pinalloc
from helpers import HERE, ROOT, run_python
from pinalloc.torch import _build


def run_installed(group):
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", f"{HERE / 'installed.py'}::{group}")


@pytest.mark.skipif(torch.version.cuda is not None, reason="this PyTorch has CUDA's own streams")
def test_the_adapter_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PINALLOC_CACHE_DIR", str(tmp_path))
    run_installed("TestWithoutGpu")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert _build.build_adapter().parent == tmp_path


@pytest.mark.gpu
def test_the_adapter_on_a_gpu():
    run_installed("TestOnGpu")


def test_what_stops_the_adapter_is_explained(tmp_path, monkeypatch):
    for release in ("2.10.0", "2.99.0.dev1+cu130", "3.0.0"):
        with pytest.raises(pinalloc.Error, match=r"PyTorch 2\.11 to 2\.\d+, and this is "):
            _build.check_release(release)
    monkeypatch.setenv("PINALLOC_CACHE_DIR", str(tmp_path))
    for compiler, text in (
        ("no-such-compiler", "needs a C..20 compiler"),
        ("false", "does not compile"),
    ):
        monkeypatch.setenv("CXX", compiler)
        with pytest.raises(pinalloc.Error, match=text):
            _build.build_adapter()
    assert not list(tmp_path.glob("*.so"))
    with pytest.raises(ValueError, match="colour"):
        pinalloc.torch.install(colour="red")


@pytest.mark.skipif(torch.version.cuda is not None, reason="this PyTorch has CUDA")
def test_install_is_harmless_on_a_cpu_build():
    with pytest.warns(UserWarning, match="does nothing"):
        pinalloc.torch.install()


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_training_example_gives_the_same_losses_without_pinalloc(ranks):
    def losses(*options):
        launcher = (
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        )
        example = ROOT / "docs/examples/train_ddp.py"
        output = run_python(
            *launcher, example, *options, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo"
        ).stdout
        return [float(line.split()[-1]) for line in output.splitlines() if line.startswith("step")]

    ours = losses()
    assert ours == losses("--stock") and len(ours) >= 20 and ours[-1] < ours[0] / 2
