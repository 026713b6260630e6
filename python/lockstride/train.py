"""Parameters, optimisers and checkpoints. A seed gives the same weights on every device, and in Rust."""

from ._core import (
    Checkpoint as Checkpoint,
    Optimizer as Optimizer,
    Parameters as Parameters,
    clip_grad_norm as clip_grad_norm,
    clip_grad_value as clip_grad_value,
    init as init,
)
