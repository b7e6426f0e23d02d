"""Sequence losses on Kaldi lattices for PyTorch. This needs the extra `torch`."""

from typing import Any

import torch

from kaldi_py.api.objective import LatticeBatch, SequenceObjective
from kaldi_py.errors import KaldiError
from kaldi_py.hmm.transitions import TransitionModel


class SequenceLoss(torch.nn.Module):
    """Minus the objective of a SequenceObjective, which takes the same keywords.

    `reduction` is "mean" over all frames, "sum", or "none" for a value per utterance.
    """

    def __init__(
        self,
        transitions: TransitionModel,
        criterion: str = "smbr",
        reduction: str = "mean",
        **options: Any,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise KaldiError(f"The reduction must be mean, sum or none, not {reduction}.")
        self.reduction = reduction
        self.objective = SequenceObjective(transitions, criterion, **options)
        self.prepare = self.objective.prepare

    def forward(self, loglikes: torch.Tensor, batch: LatticeBatch) -> torch.Tensor:
        """`loglikes` is utterances by frames by pdfs, of any floating type and any strides."""
        batch.check_shape(loglikes.shape)
        losses = -_Objectives.apply(loglikes, self.objective, batch)
        if self.reduction == "none":
            return losses
        return losses.sum() / (int(batch.lengths.sum()) if self.reduction == "mean" else 1)


class _Objectives(torch.autograd.Function):
    """Only the entries that the lattices touch are read, and they never leave their device."""

    @staticmethod
    def forward(
        ctx: Any, loglikes: torch.Tensor, objective: SequenceObjective, batch: LatticeBatch
    ) -> torch.Tensor:
        index = [torch.from_numpy(part).to(loglikes.device).long() for part in batch.index]
        values = loglikes.detach()[tuple(index)].double()
        if values.is_cuda:
            import cupy

            with cupy.cuda.Device(values.device.index):
                results = map(torch.from_dlpack, objective.sparse(cupy.from_dlpack(values), batch))
                objectives, slopes = results
        else:
            objectives, slopes = map(torch.from_numpy, objective.sparse(values.numpy(), batch))
        ctx.save_for_backward(slopes, *index)
        ctx.shape, ctx.dtype = loglikes.shape, loglikes.dtype
        # A sum over an utterance would overflow in half precision.
        return objectives.to(torch.promote_types(loglikes.dtype, torch.float32), copy=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        slopes, *index = ctx.saved_tensors
        gradient = slopes.new_zeros(ctx.shape, dtype=ctx.dtype)
        gradient[tuple(index)] = (slopes * weights[index[0]]).to(ctx.dtype)
        return gradient, None, None
