import torch
import torch._dynamo  # makes its cache's folder, which so exists but is then not to be written

from ginrl.experiments.runtime.compiling import Compiled


def test_a_cache_that_cannot_be_written_leaves_the_function_eager(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "file/cache"))
    doubled = Compiled(lambda x: 2 * x, torch.device("cpu"))
    assert doubled(torch.ones(1)) == 2 and not doubled.is_compiled and "not compiled" in caplog.text
