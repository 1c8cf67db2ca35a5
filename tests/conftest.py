import functools

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=10, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def compilations():
    """A list that grows by one with each program that XLA compiles."""
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def record_calls(monkeypatch):
    """From (module, name) pairs, a set that gains each name when a compiled program runs it."""
    calls = set()

    def recorded(name, function, rows, *others, **options):
        jax.debug.callback(lambda _: calls.add(name), rows[0, 0])
        return function(rows, *others, **options)

    def record(*places):
        for module, name in places:
            function = getattr(module, name)
            monkeypatch.setattr(module, name, functools.partial(recorded, name, function))
        return calls

    return record
