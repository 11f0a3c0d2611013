import gc
import multiprocessing
import os
import sys

import pytest
import torch

import pinalloc

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of a GPU
os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive a fork
torch.set_num_threads(1)  # as in workers
pytest.register_assert_rewrite("checks")


def pytest_configure(config):
    config.addinivalue_line("markers", "two_ranks: test_ranks.py also runs it on two ranks")
    config.addinivalue_line("filterwarnings", "ignore:This DataLoader will create")
    config.addinivalue_line("filterwarnings", "ignore:This process .* is multi-threaded")
    config.addinivalue_line("filterwarnings", "error:.*pinalloc")


def pytest_collection_modifyitems(items):
    # Once JAX has started its threads, a forked worker may deadlock.
    items.sort(key=lambda item: item.path.name == "test_jax.py")


def pytest_collection_finish():
    gc.freeze()  # each leak check collects garbage, and would walk all of the frameworks' objects
    slow = ["torch_geometric", "transformers.data.data_collator", "transformers.trainer_utils"]
    # Python before 3.13 does not give its fork server this process's sys.path.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    multiprocessing.set_forkserver_preload(["inputs", *(m for m in slow if m in sys.modules)])


@pytest.fixture(autouse=True)
def no_leaks():
    with pinalloc.leak_check():
        yield
