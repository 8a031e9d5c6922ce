"""Fixtures of the W&B tests, which load this module through `pytest_plugins`."""

import pytest
import wandb
from wandb_server import MockServer

from lightning_perceptra.callbacks.figures import RunFigures


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(RunFigures, "draw", lambda *_: None)


@pytest.fixture
def server(monkeypatch, tmp_path_factory):
    """A mock server on loopback. The real client is logged in to it, with an empty HOME."""
    mock = MockServer()
    variables = {"WANDB_BASE_URL": mock.url, "WANDB_API_KEY": "a" * 40, "WANDB_MODE": "online"}
    variables |= {"NO_PROXY": "127.0.0.1", "HOME": str(tmp_path_factory.mktemp("SECRET_home"))}
    wandb.teardown()  # the client caches its settings
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield mock
    wandb.teardown()
    mock.close()
