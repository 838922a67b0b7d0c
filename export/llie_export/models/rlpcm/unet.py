"""One step of RLPCM's prior: all branches of an LCM's UNet in one pass, with the attention swap of Eq. 10.

The layers and weights are diffusers'. The walk over them is written here because diffusers' own keeps one batch size
throughout, while the branches share everything before the first cross-attention.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from llie_export.models.rlpcm.upsampling import Upsampler

SUPPORTED: dict[str, Any] = {
    "addition_embed_type": None,
    "attention_type": "default",
    "center_input_sample": False,
    "class_embed_type": None,
    "dual_cross_attention": False,
    "encoder_hid_dim": None,
    "mid_block_type": "UNetMidBlock2DCrossAttn",
    "num_class_embeds": None,
    "only_cross_attention": False,
    "time_embedding_act_fn": None,
    "time_embedding_type": "positional",
    "use_linear_projection": False,
}
"""The values that the walk takes for granted in a UNet's config. Each is diffusers' default."""
BLOCKS = {"CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"}


class SwappedUnet(nn.Module):
    """`unet` is a diffusers `UNet2DConditionModel`."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = unet
        self.upsamplers = nn.ModuleList(Upsampler(block.upsamplers[0].conv) for block in unet.up_blocks[:-1])

    def forward(self, latent: Tensor, time: Tensor, guidance: Tensor, prompts: Tensor) -> Tensor:
        """The UNet's B×4×h×w output for one 1×4×h×w latent, and the sinusoids of its time step and guidance scale.

        `prompts` is B×77×C: normal light, low light and, if B is 3, the empty prompt.
        """
        unet = self.unet
        time = unet.time_embedding(time, guidance)
        x = unet.conv_in(latent)
        skips = [x]
        shared = True
        for block in unet.down_blocks:
            for resnet, transformer in _layers(block):
                x = resnet(x, time)
                if transformer is not None:
                    x = _transform(transformer, x, prompts, shared, in_pieces=block is unet.down_blocks[0])
                    shared = False
                skips.append(x)
            for downsampler in block.downsamplers or ():
                x = downsampler(x)
                skips.append(x)

        first, last = unet.mid_block.resnets
        x = _transform(unet.mid_block.attentions[0], first(x, time), prompts, shared, in_pieces=False)
        x = last(x, time)

        for level, block in enumerate(unet.up_blocks):
            for resnet, transformer in _layers(block):
                x = resnet(torch.cat([x, skips.pop().expand(prompts.shape[0], -1, -1, -1)], dim=1), time)
                if transformer is not None:
                    x = _transform(transformer, x, prompts, shared=False, in_pieces=block is unet.up_blocks[-1])
            if skips:
                x = self.upsamplers[level](x, *skips[-1].shape[2:])
        return unet.conv_out(unet.conv_act(unet.conv_norm_out(x)))


def _layers(block: Any) -> list[tuple[Any, Any]]:
    return list(zip(block.resnets, getattr(block, "attentions", [None] * len(block.resnets)), strict=True))


def _transform(transformer: Any, x: Tensor, prompts: Tensor, shared: bool, in_pieces: bool) -> Tensor:
    """A `Transformer2DModel` on B branches. If `shared`, x holds the one input that they all have."""
    tokens = transformer.proj_in(transformer.norm(x)).flatten(2).transpose(1, 2)
    for block in transformer.transformer_blocks:
        tokens = tokens + _self_attention(block.attn1, block.norm1(tokens), shared, in_pieces)
        cross = block.attn2
        queries = cross.to_q(block.norm2(tokens)).expand(prompts.shape[0], -1, -1)
        tokens = tokens + _attend(cross, queries, cross.to_k(prompts), cross.to_v(prompts))
        tokens = tokens + block.ff(block.norm3(tokens))
        shared = False
    return x + transformer.proj_out(tokens.transpose(1, 2).unflatten(2, x.shape[2:]))


def _self_attention(attention: Any, tokens: Tensor, shared: bool, in_pieces: bool) -> Tensor:
    """Eq. 10: the first branch has no keys or values of its own, and takes the second's."""
    sources = tokens if shared else tokens[1:]
    keys, values = attention.to_k(sources), attention.to_v(sources)
    if not shared:
        keys, values = torch.cat([keys[:1], keys]), torch.cat([values[:1], values])
    return _attend(attention, attention.to_q(tokens), keys, values, in_pieces)


def _attend(attention: Any, queries: Tensor, keys: Tensor, values: Tensor, in_pieces: bool = False) -> Tensor:
    queries, keys, values = (x.unflatten(2, (attention.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    attend = _attend_in_pieces if in_pieces else functional.scaled_dot_product_attention
    mixed = attend(queries, keys, values)
    return attention.to_out[0](mixed.transpose(1, 2).flatten(2))


def _attend_in_pieces(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The same result as one attention, from one head and half of the queries at a time. All are B×heads×tokens×C.

    ONNX Runtime does not fuse attention, and holds the scores twice: 16 GB for the finest level at 768×768, and 1 GB
    for a piece. Each piece is a whole attention, MatMul to Softmax to MatMul with no loop, which TensorRT can fuse.
    """
    half = queries.shape[2] // 2
    heads = []
    for own_queries, own_keys, own_values in zip(*(x.split(1, 1) for x in (queries, keys, values)), strict=True):
        halves = own_queries[:, :, :half], own_queries[:, :, half:]
        mixed = [functional.scaled_dot_product_attention(part, own_keys, own_values) for part in halves]
        heads.append(torch.cat(mixed, 2))
    return torch.cat(heads, 1)
