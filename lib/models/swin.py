"""Swin V2's window attention (Liu et al. 2022) through PyTorch's fused attention kernels."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.swin_transformer_v2 import WindowAttention
from torch import Tensor, nn

MAX_LOGIT_SCALE = math.log(100)
MAX_POSITION_BIAS = 16


class FusedWindowAttention(WindowAttention):
    """softmax(s cos(q, k) + position bias + shift mask) v, with timm's parameters under timm's names."""

    k_bias: Any  # A buffer, or None without biases; timm's source reads as if it were always None.

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        _, tokens, width = x.shape
        qkv_bias = None if self.q_bias is None else torch.cat((self.q_bias, self.k_bias, self.v_bias))
        qkv = F.linear(x, self.qkv.weight, qkv_bias).unflatten(-1, (3, self.num_heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        # The kernel takes one scale for all heads, so each head's learned scale goes into its queries.
        query = F.normalize(query, dim=-1) * self.logit_scale.clamp(max=MAX_LOGIT_SCALE).exp()
        key = F.normalize(key, dim=-1)

        table = MAX_POSITION_BIAS * self.cpb_mlp(self.relative_coords_table).view(-1, self.num_heads).sigmoid()
        bias = table.T[:, self.relative_position_index]
        if mask is not None:
            bias = bias + mask[:, None]
        # The memory-efficient kernel, which can differentiate a bias, wants four axes, one dtype and unit last strides.
        # A photo's shifted windows count as further heads, so that the whole batch shares one copy of the bias.
        bias = bias.to(value.dtype).contiguous().view(1, -1, tokens, tokens)
        shape = (-1, bias.shape[1], tokens, width // self.num_heads)
        attended = F.scaled_dot_product_attention(
            query.to(value.dtype).reshape(shape),
            key.to(value.dtype).reshape(shape),
            value.reshape(shape),
            attn_mask=bias,
            dropout_p=self.attn_drop.p if self.training else 0.0,
            scale=1.0,
        )
        return self.proj_drop(self.proj(attended.reshape(value.shape).transpose(1, 2).flatten(2)))


def fuse_attention(model: nn.Module) -> nn.Module:
    """Fuse every Swin V2 attention in `model`, in place. Weights, their names and other modules stay as they are."""
    for module in model.modules():
        if type(module) is WindowAttention:
            module.__class__ = FusedWindowAttention
    return model
