"""Whole utterances through a fixed network: fused, batched and streamed."""
