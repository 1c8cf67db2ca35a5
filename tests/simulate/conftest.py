import contextlib

import pytest

from jaxfda._runtime.workers import Workers


@pytest.fixture
def interrupt_after(monkeypatch):
    """A context in which Ctrl-C arrives after a given number of blocks."""
    map_blocks = Workers.map

    @contextlib.contextmanager
    def interrupt(block_count):
        remaining = iter(range(block_count))

        def map_until_interrupt(*arguments, **options):
            for block in map_blocks(*arguments, **options):
                if next(remaining, None) is None:
                    raise KeyboardInterrupt
                yield block

        with monkeypatch.context() as patch:
            patch.setattr(Workers, "map", map_until_interrupt)
            yield

    return interrupt
