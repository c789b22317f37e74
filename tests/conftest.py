import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from detect_eval.cli import main

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1500)
settings.register_profile("explore", settings.get_profile("thorough"), derandomize=False, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Even with a seed, Hypothesis mixes in the literals of whichever of our modules are imported, so a test's examples
# would change with the tests that ran before it, and with any edit. It has no setting to stop that.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets with their reference results."""
    if not os.environ.get("DETECT_EVAL_DATA"):
        pytest.skip("DETECT_EVAL_DATA is not set")
    return Path(os.environ["DETECT_EVAL_DATA"])


@pytest.fixture
def cli():
    """Run the command in this process; the result has exit_code, stdout and stderr."""
    return lambda *words, **options: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)


@pytest.fixture(scope="module")
def browser():
    """One headless Chromium for a file's tests. It ends with them, since its event loop would stop later ones."""
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
