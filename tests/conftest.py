import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from detect_eval.cli import main

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1500, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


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
