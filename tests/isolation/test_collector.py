"""What an item leaves behind is freed, but a short item does not pay for a full collection."""

import gc
import weakref

import pytest

from pytest_aifuzz.isolation import collector


class Search:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(("long_seconds", "is_freed"), [(0, True), (3600, False)])
def test_an_old_cycle_is_freed_after_a_long_item(monkeypatch, long_seconds, is_freed):
    monkeypatch.setattr(collector, "_LONG_SECONDS", long_seconds)
    thresholds = gc.get_threshold()
    with collector.rare_collections():
        search = Search()
        gc.collect()  # It is now in the oldest generation.
        reference = weakref.ref(search)
        del search
    assert (reference() is None) is is_freed
    assert gc.get_threshold() == thresholds
