import pytest
import torch
import torch.nn.functional as F

from ginrl.encoders import matmul


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("transposed", [False, True])
def test_onednn_gives_the_default_librarys_values_and_gradients(monkeypatch, transposed):
    monkeypatch.setattr(matmul, "MKL_IS_SLOW", True)
    torch.manual_seed(0)
    x, bias, upstream = torch.randn(300, 120), torch.randn(130), torch.randn(300, 130)
    weight = torch.randn(120, 130).t() if transposed else torch.randn(130, 120)
    inputs = [each.requires_grad_() for each in (x, weight, bias)]
    assert matmul.prefers_onednn(x, 130)

    ours, theirs = matmul.linear(*inputs), F.linear(*inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_a_compiled_graph_holds_no_onednn_kernel_which_the_compiler_would_refuse(monkeypatch):
    monkeypatch.setattr(matmul, "MKL_IS_SLOW", True)
    graphs = []
    compiled = torch.compile(matmul.linear, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    compiled(torch.ones(300, 120), torch.ones(130, 120), None)
    assert "mkldnn" not in graphs[0].print_readable(print_output=False)
