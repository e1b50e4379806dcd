import manual
import pytest


@pytest.fixture
def beside_the_examples(tmp_path, monkeypatch):
    manual.set_up_as_the_readme_says(tmp_path, monkeypatch)
