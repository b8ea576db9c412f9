import pytest
from toy_language import SMOLLM

pytest.importorskip("peft")


@pytest.fixture(scope="session")
def smollm_tokenizer():
    from ginrl.agent.language import PretrainedModel
    from ginrl.data import UserError

    try:
        return PretrainedModel(SMOLLM).tokenizer()
    except UserError as error:
        pytest.skip(f"{SMOLLM} cannot be downloaded: {error}")
