import pytest
from user_project import UserProject


@pytest.fixture
def project(monkeypatch):
    with UserProject(monkeypatch) as project:
        yield project
