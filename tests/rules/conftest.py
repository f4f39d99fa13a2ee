import json

import pytest

from sidecar.model.base import InputError
from sidecar.rules.load import load_rules


@pytest.fixture
def write(tmp_path):
    def write(content, name="rules.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def refusal(write, tmp_path):
    """The message that these rules are refused with."""

    def refusal(content, name="rules.yaml"):
        with pytest.raises(InputError) as caught:
            load_rules([write(content, name)])
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
