import pytest
from mining.repositories import Repo


@pytest.fixture
def repo(tmp_path):
    made = Repo(tmp_path / "my shöp")
    made.commit("Start", {"shop/__init__.py": ""})
    return made
