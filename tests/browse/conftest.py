from contextlib import ExitStack

import pytest

from tests.browse.serving import serving


@pytest.fixture
def fixes(tmp_path):
    return tmp_path / "fixes.json"


@pytest.fixture
def browse(fixes):
    """Serve a ground truth and any runs until the test ends."""
    with ExitStack() as servers:
        yield lambda *inputs, **options: servers.enter_context(serving(fixes, *inputs, **options))
