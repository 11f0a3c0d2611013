"""Hugging Face datasets as sources, against what indexing them gives."""

import pickle

import pytest
import torch

from inputs import require
from pinalloc import Column, _core, pin_nested

datasets = require("datasets")
pd = require("pandas")

PICKS = [4, 0, 4, 2]
VIEWS = {
    "whole": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=0, keep_in_memory=True),
    "range": lambda data: data.select(range(3, 17)),
    "selected": lambda data: data.shuffle(seed=1, keep_in_memory=True).select(
        [9, 9, 1, 30, 2], keep_in_memory=True
    ),
    "joined": lambda data: datasets.concatenate_datasets(
        [data.select([5, 3], keep_in_memory=True), data]
    ),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    columns = {
        "input_ids": [list(range(i, i + i % 5)) for i in range(40)],
        "score": [i / 2 for i in range(40)],
        "words": [[[i] * j for j in range(i % 4)] for i in range(40)],
        "text": [str(i) for i in range(40)],
    }
    datasets.Dataset.from_dict(columns).save_to_disk(folder, num_shards=4)
    return datasets.load_from_disk(folder)


def as_lists(items):
    return [as_lists(item) if isinstance(item, list) else item.tolist() for item in items]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_dataset_gives_what_indexing_gives(stored, view):
    data = view(stored).remove_columns("text")
    for indices, wanted in ((PICKS, data[PICKS]), (None, data[:])):
        assert {key: as_lists(x) for key, x in pin_nested(data, indices).items()} == wanted
    column = pickle.loads(pickle.dumps(Column(data["input_ids"])))
    for source in (data["input_ids"], column):
        batch = pin_nested(source, PICKS, "int64")
        assert batch.dtype == "int64" and as_lists(batch) == data[PICKS]["input_ids"]
        for wrong in (-1, len(data)):
            with pytest.raises(ValueError, match=r"^item 1: .*index"):
                pin_nested(source, [0, wrong])


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("key", ["input_ids", "score"])
def test_a_whole_column_gives_what_its_list_gives(stored, key, form):
    column = VIEWS["selected"](stored).with_format(form)[key]
    got, wanted = pin_nested(column), pin_nested(list(column))
    assert (got.dtype, type(got.values)) == (wanted.dtype, type(wanted.values))
    assert as_lists(got) == as_lists(wanted)


def test_the_format_chooses_columns_and_tensors(stored):
    with pytest.raises(TypeError, match=r"^field 'text': .*strings"):
        pin_nested(stored, PICKS)
    batch = pin_nested(stored.with_format("torch", ["score"]), PICKS)
    assert list(batch) == ["score"] and torch.equal(
        batch["score"].values, torch.tensor(PICKS).double() / 2
    )


def test_a_transform_is_never_skipped(stored):
    data = stored.with_transform(lambda rows: {"score": [-x for x in rows["score"]]})
    assert as_lists(pin_nested(data["score"], [4, 2])) == [-2, -1]
    with pytest.raises(TypeError, match="has a transform"):
        pin_nested(data, PICKS)


def test_arrays_of_a_fixed_rank_keep_their_shape():
    images = torch.arange(60).view(5, 3, 2, 2)
    features = datasets.Features({"x": datasets.Array3D((3, 2, 2), "int64")})
    data = datasets.Dataset.from_dict({"x": images.tolist()}, features).with_format("torch")
    assert torch.equal(pin_nested(data, PICKS, layout="padded")["x"].values, images[PICKS])


def test_a_column_is_imported_once(stored, monkeypatch):
    data = VIEWS["shuffled"](stored)
    first = as_lists(pin_nested(data["input_ids"], PICKS))
    monkeypatch.delattr(_core, "Arrow")
    assert as_lists(pin_nested(data["input_ids"], PICKS)) == first


def test_pandas():
    frame = pd.DataFrame({"ids": [[1], [2, 3]], "y": pd.array([7, 8], "int32")})
    assert as_lists(pin_nested(frame, [1])["ids"]) == [[2, 3]]
    assert as_lists(pin_nested(frame["ids"])) == [[1], [2, 3]]
    assert pin_nested(frame["y"], [1]).values.tolist() == [8]
