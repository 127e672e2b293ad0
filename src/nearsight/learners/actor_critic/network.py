"""A small neural network, its gradient, and Adam.

The network has two hidden layers of tanh units. Its inputs also reach its outputs directly, so it
holds linear rules exactly, and extrapolates them. All numbers have single precision. Every kernel
can be called from Python or from compiled code, and releases the interpreter's lock.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from nearsight.jit.kernel_cache import kernel

Singles = NDArray[np.float32]
single = np.float32
# Sums may be reordered, so that loops are vectorised. NaN and infinity keep their meanings.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
vectorised = kernel(**_OPTIONS)
# For what only kernels call. It compiles sooner.
vectorised_part = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.999


class Network(NamedTuple):
    """The weights of all layers in one vector, which `layers` cuts up, and the layers' sizes."""

    weights: Singles
    inputs: int
    units: int
    outputs: int

    @staticmethod
    def size(inputs: int, units: int, outputs: int) -> int:
        """Return how many weights a network of these sizes has."""
        return (inputs + units + 2) * (units + outputs)

    @classmethod
    def random(cls, inputs: int, units: int, outputs: int, rng: np.random.Generator) -> "Network":
        """Return a network with random hidden layers, whose outputs are all zero."""
        network = cls(np.zeros(cls.size(inputs, units, outputs), single), inputs, units, outputs)
        for layer in layers(network)[:2]:
            layer[:-1] = rng.normal(0, 1 / math.sqrt(len(layer) - 1), layer[:-1].shape)
        return network

    def with_weights(self, weights: Singles) -> "Network":
        return self._replace(weights=weights)


@vectorised
def layers(network: Network) -> tuple[Singles, Singles, Singles, Singles]:
    """Return views of the two hidden layers, the output layer and the direct one.

    Each has a row for every input to it, and then a row of biases.
    """
    weights, inputs, units, outputs = network
    first = (inputs + 1) * units
    second = first + (units + 1) * units
    last = second + (units + 1) * outputs
    return (
        weights[:first].reshape(inputs + 1, units),
        weights[first:second].reshape(units + 1, units),
        weights[second:last].reshape(units + 1, outputs),
        weights[last:].reshape(inputs + 1, outputs),
    )


@vectorised
def forward(network: Network, inputs: Singles) -> tuple[Singles, tuple[Singles, Singles]]:
    """Return a row of outputs for each row of inputs, and the hidden layers' activations."""
    first, second, last, direct = layers(network)
    lower = _tanh(_affine(inputs, first))
    upper = _tanh(_affine(lower, second))
    outputs = _affine(upper, last)
    _add(outputs, _affine(inputs, direct))
    return outputs, (lower, upper)


@vectorised
def backward(
    network: Network, inputs: Singles, hidden: tuple[Singles, Singles], slopes: Singles
) -> Singles:
    """Return the gradient of ``sum(slopes * outputs)`` with respect to the weights."""
    gradient = np.empty_like(network.weights)
    first, second, last, direct = layers(
        Network(gradient, network.inputs, network.units, network.outputs)
    )
    _write_gradient(direct, inputs, slopes)
    _write_gradient(last, hidden[1], slopes)
    upper, lower = hidden_slopes(network, hidden, slopes)
    _write_gradient(second, hidden[0], upper)
    _write_gradient(first, inputs, lower)
    return gradient


@vectorised
def hidden_slopes(
    network: Network, hidden: tuple[Singles, Singles], slopes: Singles
) -> tuple[Singles, Singles]:
    """Carry the outputs' slopes back to the sums that enter the upper and the lower layer."""
    _, second, last, _ = layers(network)
    upper = _through_tanh(np.dot(slopes, last[:-1].T), hidden[1])
    return upper, _through_tanh(np.dot(upper, second[:-1].T), hidden[0])


class Adam(NamedTuple):
    """Running means of a gradient and of its square, and the number of steps taken."""

    means: Singles
    squares: Singles
    steps: NDArray[np.int64]

    @classmethod
    def of(cls, weights: Singles) -> "Adam":
        return cls(np.zeros_like(weights), np.zeros_like(weights), np.zeros(1, np.int64))


@vectorised
def ascend(weights: Singles, gradient: Singles, adam: Adam, rate: float) -> None:
    """Move the weights up the gradient, in place, each by about `rate` at most."""
    means, squares, steps = adam
    steps[0] += 1
    count = float(steps[0])
    size = single(rate * math.sqrt(1 - _SQUARE_DECAY**count) / (1 - _MEAN_DECAY**count))
    for at in range(len(weights)):
        # The tiny terms keep unused weights' means from subnormal numbers, which are very slow.
        slope = gradient[at] + single(1e-16)
        means[at] += single(1 - _MEAN_DECAY) * (slope - means[at])
        squares[at] += single(1 - _SQUARE_DECAY) * (slope * slope - squares[at])
        weights[at] += size * means[at] / (np.sqrt(squares[at]) + single(1e-7))


@vectorised_part
def _affine(inputs: Singles, layer: Singles) -> Singles:
    sums, biases = np.dot(inputs, layer[:-1]), layer[-1]
    for row in range(len(sums)):
        for unit in range(len(biases)):
            sums[row, unit] += biases[unit]
    return sums


@vectorised_part
def _write_gradient(layer: Singles, inputs: Singles, slopes: Singles) -> None:
    np.dot(inputs.T, slopes, layer[:-1])
    biases = layer[-1]
    biases.fill(0)
    for row in range(len(slopes)):
        for unit in range(len(biases)):
            biases[unit] += slopes[row, unit]


@vectorised_part
def _tanh(sums: Singles) -> Singles:
    """Apply tanh in place, to within 0.0001, by Lambert's continued fraction, which vectorises."""
    flat, limit = sums.reshape(sums.size), single(4.97)
    for at in range(len(flat)):
        x = flat[at]
        x = -limit if x < -limit else limit if x > limit else x
        square = x * x
        above = single(135135) + square * (single(17325) + square * (single(378) + square))
        below = single(62370) + square * (single(3150) + square * single(28))
        flat[at] = x * above / (single(135135) + square * below)
    return sums


@vectorised_part
def _through_tanh(slopes: Singles, activations: Singles) -> Singles:
    flat, values = slopes.reshape(slopes.size), activations.reshape(slopes.size)
    for at in range(len(flat)):
        flat[at] *= single(1) - values[at] * values[at]
    return slopes


@vectorised_part
def _add(total: Singles, more: Singles) -> None:
    flat, values = total.reshape(total.size), more.reshape(total.size)
    for at in range(len(flat)):
        flat[at] += values[at]
