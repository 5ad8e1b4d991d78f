"""CUDA graph capture, which removes the host's cost of launching many small kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARMUP_CALLS = 3  # cuBLAS, autograd and the optimiser allocate their state in the first calls


class GraphedFunction:
    """Calls `function`, which maps a dict of fixed-shape CUDA tensors to a tensor, by replaying a CUDA graph.

    The first calls run eagerly. `function` must not synchronise with the host, and each call overwrites the previous
    result. A graph has its own random generator, so that graphs on different streams share no state.
    """

    def __init__(self, function: Callable[[dict[str, Tensor]], Tensor]) -> None:
        self._function, self._call_count = function, 0
        self._graph, self._generator = torch.cuda.CUDAGraph(), torch.Generator("cuda")

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        self._call_count += 1
        if self._call_count <= _WARMUP_CALLS:
            return self._function(inputs)
        default_generator = torch.cuda.default_generators[torch.cuda.current_device()]
        if self._call_count == _WARMUP_CALLS + 1:
            self._capture(inputs, default_generator)
        for name, value in inputs.items():
            self._inputs[name].copy_(value)
        self._generator.manual_seed(default_generator.initial_seed())
        self._graph.replay()
        return self._output

    def _capture(self, inputs: dict[str, Tensor], default_generator: torch.Generator) -> None:
        self._inputs = {name: value.clone() for name, value in inputs.items()}
        stream, default_state = torch.cuda.current_stream(), default_generator.graphsafe_get_state()
        default_generator.graphsafe_set_state(self._generator.graphsafe_get_state())
        try:
            # cuBLAS has one workspace per stream: graphs that replay concurrently must be captured on their own.
            with torch.cuda.graph(self._graph, stream=None if stream == torch.cuda.default_stream() else stream):
                self._output = self._function(self._inputs)
        finally:
            default_generator.graphsafe_set_state(default_state)
