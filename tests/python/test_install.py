import pytest
import torch

import pinalloc
from helpers import HERE, ROOT, run_python
from pinalloc.torch import _build, _releases

needs_cuda_build = pytest.mark.skipif(torch.version.cuda is None, reason="this PyTorch lacks CUDA")


def run_installed(group):
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", f"{HERE / 'installed.py'}::{group}")


@pytest.fixture(scope="module")
def new_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@needs_cuda_build
@pytest.mark.skipif(torch.cuda.is_available(), reason="the test replaces CUDA's streams")
@pytest.mark.skipif(_build.release() < (2, 11), reason="this PyTorch's streams cannot be replaced")
def test_the_adapter_without_a_gpu(new_cache, monkeypatch):
    monkeypatch.setenv("PINALLOC_CACHE_DIR", str(new_cache))
    run_installed("TestWithoutGpu")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert _build.build_adapter().parent == new_cache


@needs_cuda_build
@pytest.mark.skipif(_build.release() == _releases.OLDEST, reason="no release is older")
def test_a_newer_release_is_tried_first(new_cache, monkeypatch):
    monkeypatch.setenv("PINALLOC_CACHE_DIR", str(new_cache))
    run_installed("TestNewerRelease")


def test_the_adapter_overrides_every_method(tmp_path, monkeypatch):
    assert _releases.unknown_methods() == []
    lacking = tmp_path / "allocator.cpp"
    lacking.write_text(_build.SOURCE.read_text().replace("void empty_cache()", "void other()"))
    monkeypatch.setattr(_build, "SOURCE", lacking)
    assert _releases.unknown_methods() == ["empty_cache"]


@pytest.mark.gpu
def test_the_adapter_on_a_gpu():
    run_installed("TestOnGpu")


def test_what_stops_the_adapter_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PINALLOC_CACHE_DIR", str(tmp_path))
    for compiler, text in (
        ("no-such-compiler", "needs a C..20 compiler"),
        ("false", "does not compile"),
    ):
        monkeypatch.setenv("CXX", compiler)
        with pytest.raises(pinalloc.Error, match=text):
            _build.build_adapter()
    for release, text in (
        ("2.7.1", r"without install\(\)$"),
        ("2.99.0.dev1+cu130", "does not compile"),
        ("3.0.0", "does not compile"),
    ):
        monkeypatch.setattr(torch, "__version__", release)
        with pytest.raises(pinalloc.Error, match=rf"PyTorch 2\.8 to 2\.\d+, and this is .*{text}"):
            _releases.adapter_for_this_release()
    assert not list(tmp_path.glob("*.so"))
    with pytest.raises(ValueError, match="colour"):
        pinalloc.torch.install(colour="red")


def test_install_is_harmless_on_a_cpu_build(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.warns(UserWarning, match="does nothing"):
        pinalloc.torch.install()


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.gpu), 2])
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
