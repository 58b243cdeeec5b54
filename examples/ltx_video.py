"""One denoising step of a tiny LTX-Video transformer with random weights, at two head sizes."""

import torch
from diffusers import LTXVideoTransformer3DModel

WIDTH, CHANNELS = 256, 256
FRAMES, HEIGHT, COLUMNS = 2, 4, 4
PROMPT_TOKENS, PADDED_TOKENS = 5, 8

torch.manual_seed(0)
for head_size in (64, 128):
    model = LTXVideoTransformer3DModel(
        in_channels=CHANNELS,
        out_channels=CHANNELS,
        num_attention_heads=WIDTH // head_size,
        attention_head_dim=head_size,
        cross_attention_dim=WIDTH,
        caption_channels=CHANNELS,
        num_layers=1,
    ).bfloat16()
    with torch.inference_mode():
        step = model(
            hidden_states=torch.randn(1, FRAMES * HEIGHT * COLUMNS, CHANNELS).bfloat16(),
            encoder_hidden_states=torch.randn(1, PADDED_TOKENS, CHANNELS).bfloat16(),
            encoder_attention_mask=torch.arange(PADDED_TOKENS)[None] < PROMPT_TOKENS,
            timestep=torch.tensor([500]),
            num_frames=FRAMES,
            height=HEIGHT,
            width=COLUMNS,
        )
    print(f"heads of {head_size}: {tuple(step.sample.shape)}")
