"""The scripts that compare with PyTorch and publish the figures."""

import dataclasses
import importlib.util
import json
import re
import runpy

import pytest

from helpers import DEVICES, ROOT, run_python

PUBLISH = ROOT / "bench/compare/publish.py"
CHECKPOINTS = ROOT / "bench/compare/checkpoints.py"
WHOLE_STEPS = ROOT / "bench/compare/whole_steps.py"


def test_every_peer_delivers_the_right_bytes(tmp_path):
    path = tmp_path / "report.json"
    commands = "--commands=nested,layouts,cost"
    workloads = [f"--workload={name}" for name in ("tokens", "speech", "images")]
    script = ROOT / "bench/compare/compare_torch.py"
    run_python(script, commands, *workloads, "--quick", f"--json={path}")
    records = json.loads(path.read_text())
    ratios = {r["table"] for r in records if r.get("column") in ("speedup", "ratio")}
    for form in ("nested", "padded", "transposed", "cpu", "paused_cpu", "sustained"):
        assert {f"torch.{form}.speech", f"torch.{form}.images"} <= ratios
    with_cpu = {(r["table"], r["row"]) for r in records if r.get("column") == "cpu_ms"}
    assert ("torch.sustained.tokens", "pinalloc.pin_nested") in with_cpu


def test_the_sustained_comparison_notices_a_wrong_batch(monkeypatch):
    monkeypatch.syspath_prepend(PUBLISH.parent)
    import torch_methods
    from python_sustained import Rounds, Threads, send_with_pinalloc

    monkeypatch.setattr(torch_methods, "cache_bytes", lambda: 1 << 16)
    load = torch_methods.Workload("tiny", "int32", 1, 2, 0, [3, 5, 4, 4])
    rounds = Rounds(load, torch_methods.Sources([load]), 6, quick=True)

    def mixed_up(batches, clock):
        (first, _), (_, second), *_ = send_with_pinalloc(batches, clock)
        return [(first, second)]

    for pipeline in (send_with_pinalloc, Threads(load, 2, 1)):
        assert min(rounds.run(pipeline, 2)[0]) > 0
    with pytest.raises(torch_methods.WrongResultError):
        rounds.run(mixed_up, 2)


def fact(key, text):
    return {"kind": "fact", "key": key, "text": text}


def figure(table, row, column, value, **more):
    values = {"median": value, "low": value, "high": value, "samples": 3}
    return {"kind": "figure", "table": table, "row": row, "column": column} | values | more


MADE_UP = [
    fact("gpu", "Made-up GPU (device 0)"),
    fact("pool", "backend=cuda"),
    figure("nested.ids", "link floor", "alone_us", 30),
    figure("nested.ids", "pin_nested_to_device", "alone_us", 40),
    figure("nested.ids", "pin_nested_to_device", "share_alone", 0.75, at_least=0.9, met=False),
    figure("nested.ids", "memcpy, then one copy", "alone_us", 250),
    figure("torch.nested.ids", "pinalloc.pin_nested", "alone_us", 55),
    figure("torch.nested.ids", "slow, threads=1", "alone_us", 900),
    figure("torch.nested.ids", "fast, threads=4", "alone_us", 90),
    figure("nested.ids", "link floor", "sustained_gbps", 50),
    figure("nested.ids", "pin_nested_to_device", "sustained_gbps", 40),
    figure("nested.ids", "memcpy, then one copy", "sustained_gbps", 5),
    figure("torch.sustained.ids", "4 threads of cat, num_threads=1", "gbps", 20),
    figure("torch.sustained.ids", "pinalloc.pin_nested", "gbps", 35),
    figure("sweep.batch_bytes", "8 KiB", "alone_gbps", 1),
    figure("sweep.batch_bytes", "8 KiB", "sustained_gbps", 2),
]


def redraw(records, folder, status):
    path = folder / "report.json"
    path.write_text(json.dumps(records))
    return run_python(PUBLISH, "--redraw", path, "--charts", folder / "charts", status=status)


def test_charts_show_the_reports_shares(tmp_path):
    assert "share_alone is 0.75, against 0.9" in redraw(MADE_UP, tmp_path, 0).stdout
    charts = {path.stem: path.read_text() for path in (tmp_path / "charts").iterdir()}
    assert set(charts) == {"batches", "sustained", "sizes"}
    for text in (">0.75<", ">0.55<", ">0.33<", ">0.12<", "Made-up GPU<"):
        assert text in charts["batches"]
    for text in (">0.80<", ">0.70<", ">0.40<", ">0.10<"):
        assert text in charts["sustained"]


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        ([*MADE_UP, {"kind": "error", "text": "WRONG RESULT"}], "it has errors"),
        ([fact("pool", "backend=host"), *MADE_UP], "not measured on a GPU"),
        ([fact("figures", "medians; --quick sizes"), *MADE_UP], "it used --quick"),
        ([fact("checkpoints", "PyTorch 2.16, on the CPU")], "not measured on a GPU"),
        ([fact("steps", "PyTorch 2.16, on H100; tiny sizes")], "it used --quick"),
        ({"segments": []}, "is not a report"),
    ],
)
def test_a_bad_report_draws_nothing(tmp_path, records, reason):
    assert reason in redraw(records, tmp_path, 1).stderr
    assert not (tmp_path / "charts").exists()


def test_the_comparison_of_trees_delivers_the_right_bytes():
    printed = run_python(ROOT / "bench/compare/python_trees.py", "--quick").stdout
    assert "new tensors, times as fast" in printed


def test_the_comparison_of_columns_delivers_the_right_bytes():
    printed = run_python(ROOT / "bench/compare/python_columns.py", "--quick").stdout
    assert printed.count("times as fast") == (5 if "skipped" in printed else 6)


def test_the_comparison_of_checkpoints_runs_every_contender_or_says_why_not(tmp_path):
    path = tmp_path / "checkpoints.json"
    run_python(CHECKPOINTS, "--quick", f"--folder={tmp_path}", f"--json={path}")
    records = json.loads(path.read_text())
    facts = {r["key"]: r["text"] for r in records if r["kind"] == "fact"}
    rows = {r["row"] for r in records if r["kind"] == "figure"}
    for peer in ("safetensors", "fastsafetensors", "InstantTensor"):
        assert f"{peer}, the first call" in rows or facts[peer].startswith("skipped")
    for ours in ("load_file", "load_into"):
        assert {f"{ours}, times the peer", f"{ours}, not cached, times the peer"} <= rows
    assert {"save_file, pause, times the peer's", "Stager, memory, times that peer's"} <= rows
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("device", DEVICES)
def test_whole_steps_runs_every_contender_or_says_why_not(tmp_path, device):
    path = tmp_path / "steps.json"
    run_python(WHOLE_STEPS, f"--device={device}", "--quick", "--workers=2", f"--json={path}")
    records = json.loads(path.read_text())
    facts = {r["key"]: r["text"] for r in records if r["kind"] == "fact"}
    rows = {(r["table"], r["row"]): r["median"] for r in records if r["kind"] == "figure"}
    needs = dict.fromkeys(("float32", "uint8", "jpeg"), "torchvision") | {
        "speech": "torch",
        "recommender": "torch",
        "graphs": "torch_geometric",
        "language": "transformers",
    }
    for job, package in needs.items():
        if importlib.util.find_spec(package) is None:
            assert facts[job].startswith(f"skipped: {package}")
            continue
        for name in ("stock", "side-stream", "threads", "prefetch"):
            assert (f"steps.{job}", f"{name}, times the ceiling") in rows
        assert (f"steps.{job}", "persistent workers, times stock") in rows
    assert rows["steps.speech", "prefetch, batches"] >= 1
    assert {
        ("steps.speech", "DataLoader, times the best peer"),
        ("steps.recommender", "collate, times the ceiling"),
        ("steps.recommender", "prefetch, times collation alone"),
        ("steps.recommender", "new workers, times stock"),
        ("steps.growth.kept_batches", "prefetch, times the smaller"),
        ("steps.growth.plain_list", "prefetch, times the smaller"),
        ("steps.growth.nested_lists", "DataLoader, times the smaller"),
    } <= set(rows)
    assert not any("met" in record for record in records)


def with_a_changed_value(batches):
    for waveforms, lengths in batches:
        changed = waveforms.clone()
        changed[-1, -1] += 1
        yield [changed, lengths]


def with_another_dtype(batches):
    return ([waveforms, lengths.int()] for waveforms, lengths in batches)


def without_the_last(batches):
    held = next(batches)
    for batch in batches:
        yield held
        held = batch


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_a_changed_value, "bytes on the device differ"),
        (with_another_dtype, "torch.int32"),
        (without_the_last, "1 of 2 batches arrived"),
    ],
)
def test_whole_steps_notices_a_wrong_batch(monkeypatch, tmp_path, spoil, message):
    monkeypatch.syspath_prepend(WHOLE_STEPS.parent)
    from step_contenders import Contenders
    from step_jobs import Setup, speech
    from step_timing import Epoch
    from torch_methods import WrongResultError

    contenders = Contenders(speech(Setup("cpu", True, tmp_path, [])), "cpu", workers=2)
    right = contenders.ceiling()
    Epoch(contenders, right).finish()
    wrong = dataclasses.replace(right, epoch=lambda: spoil(right.epoch()))
    with pytest.raises(WrongResultError, match=message):
        Epoch(contenders, wrong).finish()


def test_whole_steps_refuses_a_folder_without_jpegs(tmp_path):
    assert "no .jpg or .jpeg file" in run_python(WHOLE_STEPS, "--jpegs", tmp_path, status=2).stderr


def test_the_soak_of_the_loaders_passes_and_can_fail(monkeypatch):
    printed = run_python(ROOT / "bench/soak/loader.py", "--seconds=0").stdout
    for row in ("batches of collate", "batches of prefetch", "batches of DataLoader"):
        assert re.search(f"{row} +[1-9]", printed)
    module = runpy.run_path(ROOT / "bench/soak/loader.py")
    right = module["Samples"].__getitem__
    monkeypatch.setattr(module["Samples"], "__getitem__", lambda self, i: right(self, i) + (i == 0))
    soak = module["Soak"](1, "cpu")
    soak.run_loader("prefetch")
    soak.finish()
    assert soak.counts["wrong values"] > 0
