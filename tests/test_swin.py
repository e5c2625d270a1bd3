import copy

import pytest
import torch
import torch.nn.functional as F
from timm.models.swin_transformer_v2 import SwinTransformerV2
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from lib.models.swin import FusedWindowAttention, fuse_attention

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def small_swin(depths=(2, 2), window_size=4, **settings):
    """Every second block is shifted. timm starts the post-norms at zero, which would hide the attention."""
    torch.manual_seed(0)
    model = SwinTransformerV2(
        (64, 96), num_classes=5, embed_dim=16, depths=depths, num_heads=(2, 4), window_size=window_size, **settings
    )
    for name, parameter in model.named_parameters():
        if name.endswith(("norm1.weight", "norm2.weight", "q_bias", "v_bias", "logit_scale")):
            nn.init.uniform_(parameter, 0.5, 2)
        elif "cpb_mlp" in name or "qkv" in name:
            nn.init.normal_(parameter, std=0.1)
    return model.eval()


def outputs_and_gradients(model, autocast=False):
    photos = torch.randn(3, 3, 64, 96, generator=torch.Generator().manual_seed(1)).to(next(model.parameters()))
    with torch.autocast(photos.device.type, torch.bfloat16, enabled=autocast):
        logits = model(photos)
    return [logits, *torch.autograd.grad(logits.square().sum(), list(model.parameters()))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [{}, {"qkv_bias": False}, {"window_size": 7}])
def test_outputs_and_gradients_equal_stock_attention(settings, device):
    stock = small_swin(**settings).to(device, torch.float64)
    stock.layers[0].blocks[1].attn.logit_scale.data[0] = 6  # Beyond the clamp.
    assert [block.attn_mask is not None for block in stock.layers[0].blocks] == [False, True]
    expected = outputs_and_gradients(stock)
    assert all(values.abs().max() > 1e-6 for values in expected)
    torch.testing.assert_close(outputs_and_gradients(fuse_attention(copy.deepcopy(stock))), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_is_as_close_to_float32_as_stock_attention_is(device):
    def flat(model, autocast):
        return torch.cat([values.float().flatten() for values in outputs_and_gradients(model.to(device), autocast)])

    exact = flat(small_swin(), False)
    fused_error = (flat(fuse_attention(small_swin()), True) - exact).norm()
    assert fused_error < 1.5 * (flat(small_swin(), True) - exact).norm()
    assert fused_error < 0.05 * exact.norm()


def test_weights_keep_their_names_and_copies_stay_fused_and_apart():
    model = small_swin()
    weights = model.state_dict()
    assert fuse_attention(model) is model
    assert list(model.state_dict()) == list(weights)
    twin = copy.deepcopy(model)
    assert sum(isinstance(module, FusedWindowAttention) for module in twin.modules()) == 4
    expected = outputs_and_gradients(model)
    nn.init.zeros_(model.layers[0].blocks[0].attn.qkv.weight)
    torch.testing.assert_close(outputs_and_gradients(twin), expected)


def test_other_models_are_left_alone():
    assert type(fuse_attention(nn.MultiheadAttention(4, 2))) is nn.MultiheadAttention


def test_attention_dropout_acts_only_in_training():
    attention, windows = fuse_attention(small_swin(attn_drop_rate=0.5)).layers[0].blocks[0].attn, torch.randn(2, 16, 16)
    assert torch.equal(attention(windows), attention(windows))
    attention.train()
    assert not torch.equal(attention(windows), attention(windows))


def test_the_kernel_gets_the_layout_that_memory_efficient_attention_needs(monkeypatch):
    calls, attend = [], F.scaled_dot_product_attention

    def record(*tensors, attn_mask, **settings):
        calls.append((*tensors, attn_mask))
        return attend(*tensors, attn_mask=attn_mask, **settings)

    monkeypatch.setattr(F, "scaled_dot_product_attention", record)
    outputs_and_gradients(fuse_attention(small_swin()), autocast=True)
    assert len(calls) == 4
    for tensors in calls:
        assert {(tensor.ndim, tensor.stride(-1), tensor.dtype) for tensor in tensors} == {(4, 1, torch.bfloat16)}
        assert len(tensors[-1]) == 1


@pytest.mark.gpu
def test_the_memory_efficient_kernel_gives_the_stock_gradients():
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        fused = outputs_and_gradients(fuse_attention(small_swin().cuda()))
    torch.testing.assert_close(fused, outputs_and_gradients(small_swin().cuda()), atol=1e-2, rtol=1e-2)


def test_it_stays_on_the_models_device():
    results = outputs_and_gradients(fuse_attention(small_swin(depths=(2,))))
    on_meta = fuse_attention(small_swin(depths=(2,))).to("meta")(torch.empty(3, 3, 64, 96, device="meta"))
    assert (on_meta.device.type, on_meta.shape) == ("meta", results[0].shape)


def test_it_compiles_without_a_graph_break():
    model = fuse_attention(small_swin(depths=(2,)))
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(outputs_and_gradients(compiled), outputs_and_gradients(model))
