import pytest

pytest.importorskip("peft", reason="needs the language extra")
