import pytest

from support.quant import Campaign, Models


@pytest.fixture
def arena(tmp_path):
    with Models(tmp_path / "records.jsonl") as models:
        yield Campaign(tmp_path / "my arèna", models)
