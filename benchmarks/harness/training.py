"""A timed training loop for decision-focused losses, which the peers' environment also runs."""

import time

import numpy as np
import torch

BATCH_SIZE, EXAMPLE_COUNT, FEATURE_COUNT = 32, 128, 5


def time_training_step(compute_loss, data, step_count=16):
    """Train a linear model with Adam. Return the median CPU seconds of a step, and the first loss.

    `data` has the features, the true values and any other arguments of `compute_loss`, which takes
    the predicted values in place of the features.
    """
    tensors = [torch.tensor(array, dtype=torch.float32) for array in data]
    batches = list(zip(*(tensor.split(BATCH_SIZE) for tensor in tensors), strict=True))
    torch.manual_seed(0)
    model = torch.nn.Linear(FEATURE_COUNT, tensors[1].shape[1])
    model.bias.data = tensors[1].mean(0)  # from 0, the first knapsacks would all be empty
    optimizer, seconds, losses = torch.optim.Adam(model.parameters(), 0.03), [], []
    for step in range(step_count + 1):  # the first is a warm-up
        features, *targets = batches[step % len(batches)]
        started = time.process_time()
        loss = compute_loss(model(features), *targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seconds.append(time.process_time() - started)
        losses.append(loss.item())
    return float(np.median(seconds[1:])), losses[0]
