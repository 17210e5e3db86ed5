"""Events cross from xdist's workers to the controller."""

import typing

from pytest_aifuzz.core import events


def test_every_event_is_listed_for_the_decoder():
    assert set(events._Event.__subclasses__()) == set(typing.get_args(events.Event))
