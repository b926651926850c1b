import torch


class FusedLayerNorm(torch.nn.LayerNorm):
    pass
