"""A torch model, captured once and replayed as a CUDA graph."""

from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.runtimes.base import Call
from batchgauge_profiling.runtimes.torch_plain import TorchRuntime, to_host
from batchgauge_profiling.system.devices import CapturedGraph, capture_graph

_SERVE_CODE = '''\
graphs, launch = {}, call

def call(tensors):
    """One CUDA graph for each shape. A batch is filled up to the next size that has one."""
    rows = len(tensors[0]) if sizes else None
    if sizes:
        size = min((size for size in sizes if size >= rows), default=rows)
        filled = torch.arange(size, device=device) % rows
        tensors = [tensor[filled] for tensor in tensors]
    shapes = tuple(tensor.shape for tensor in tensors)
    if shapes not in graphs:
        buffers, side = [tensor.clone() for tensor in tensors], torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(20):
                launch(buffers)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            graphs[shapes] = buffers, graph, launch(buffers)
    buffers, graph, outputs = graphs[shapes]
    for buffer, tensor in zip(buffers, tensors):
        buffer.copy_(tensor)
    graph.replay()
    return [output[:rows] if sizes else output for output in outputs]'''


class GraphRuntime(TorchRuntime):
    """Each call copies its inputs into the graph's own buffers, as a real caller must."""

    binds_one_shape = True
    caches_casts = False  # The graph would keep pointers into that cache.
    _captured: tuple[Batch, CapturedGraph] | None = None

    @classmethod
    def code(cls, recipe: Recipe) -> str:
        return (
            "graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()\n"
            "torch.cuda.synchronize()\n"
            "with torch.inference_mode(), torch.cuda.stream(stream):\n"
            "    for _ in range(20):\n"
            "        model(*inputs)\n"
            "with torch.inference_mode(), torch.cuda.graph(graph, stream=stream):\n"
            "    outputs = model(*inputs)\n"
            "graph.replay()  # for each call, after copying new data into `inputs`"
        )

    @classmethod
    def serve_code(cls, recipe: Recipe) -> str:
        return _SERVE_CODE

    def bind(self, batch: Batch) -> Call:
        call = self.bind_queued(batch)
        return (lambda: to_host(call())) if self.copies_are_timed else call

    def bind_queued(self, batch: Batch) -> Call:
        if self._captured is None:
            buffers = batch.map(lambda tensor: tensor.to(self.device.torch_device, copy=True))
            self._captured = buffers, capture_graph(self._bind(buffers))
        buffers, graph = self._captured
        copies = list(zip(buffers.tensors, batch.tensors, strict=True))

        def call() -> object:
            for buffer, tensor in copies:
                buffer.copy_(tensor)
            graph.replay()
            return graph.outputs

        return call

    def reset(self) -> None:
        super().reset()
        self._captured = None

    def peak_memory(self, call: Call) -> int | None:
        return self._captured[1].peak_memory_bytes if self._captured else None


RUNTIME = GraphRuntime
