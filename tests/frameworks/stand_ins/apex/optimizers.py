import torch


def FusedAdam(params, lr=1e-3):
    return torch.optim.AdamW(params, lr=lr, weight_decay=0.0)
