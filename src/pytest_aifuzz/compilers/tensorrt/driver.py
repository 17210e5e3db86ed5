"""The calls into TensorRT or TensorRT for RTX. See `DrivenBackend` for what a driver may import.

The functions after `run` are copied into reproducers, with their docstrings, as far as a pipeline uses them.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
from typing import Any

_OUT_OF_MEMORY = 2
#: Fresh device memory is filled with this byte, so that an output that is never written does not look like zeros.
_POISON = 0x40


class GpuUnavailableError(Exception):
    """The GPU cannot be used, whatever the model."""


class CudaContextLostError(Exception):
    """A fault on the GPU has left CUDA in a state that only a new process recovers from."""


def _cuda() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def has_gpu() -> bool:
    """Return whether CUDA finds a GPU. It does not survive a fork after this."""
    count = ctypes.c_int()
    with contextlib.suppress(OSError):
        return not _cuda().cuInit(0) and not _cuda().cuDeviceGetCount(ctypes.byref(count)) and count.value > 0
    return False


def load(name: str = "auto") -> dict[str, str]:
    """Import a library, and return its version. "auto" prefers TensorRT for RTX, which builds without a GPU."""
    if name == "auto":
        name = "tensorrt_rtx" if importlib.util.find_spec("tensorrt_rtx") else "tensorrt"
    return {name: importlib.import_module(name).__version__}


def passes(options: dict[str, Any]) -> list[str]:
    return []


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Build and run an engine. Without a GPU, return the dtype and shape of each output in place of its values."""
    on_gpu = options["execute"]
    with first_gpu() if on_gpu else contextlib.nullcontext() as memory:
        parsed = ParsedModel(model, options["library"], on_gpu)
        trace.phase("compile")
        plan = build(parsed, inputs, configure_for_gpu if on_gpu else None)
        trace.phase("run")
        return execute(parsed, plan, inputs, memory) if on_gpu else output_types(parsed)


class ParsedModel:
    """An ONNX model as a strongly typed network, with the objects that must outlive it."""

    def __init__(self, model: bytes, library: str, on_gpu: bool) -> None:
        self.trt = trt = importlib.import_module(library)
        self.log = _logger(trt, on_gpu)
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        self.parser = trt.OnnxParser(self.network, self.log)
        if not self.parser.parse(model):
            errors = [str(self.parser.get_error(index)) for index in range(self.parser.num_errors)]
            raise RuntimeError("\n".join([*errors, *self.log.errors]))

    def outputs(self) -> list[Any]:
        return [self.network.get_output(index) for index in range(self.network.num_outputs)]


def build(parsed: ParsedModel, inputs: dict[str, Any], configure: Any = None) -> Any:
    """Return the plan of an engine for just these inputs."""
    config = parsed.builder.create_builder_config()
    if configure:
        configure(parsed.trt, config, parsed.log)
    index = config.add_optimization_profile(_profile(parsed.builder, parsed.network, inputs))
    parsed.log.require(index >= 0, "add_optimization_profile")
    plan = parsed.builder.build_serialized_network(parsed.network, config)
    parsed.log.require(plan is not None, "the build")
    return plan


def output_types(parsed: ParsedModel) -> list[Any]:
    """Return the dtype and the shape of each output. An extent that only a run would give is negative."""
    return [[_dtype(parsed.trt, y.dtype).name, list(y.shape)] for y in parsed.outputs()]


def zeros_of(types: list[Any], expected: list[Any]) -> list[Any]:
    """Return zeros of these types. An extent that only a run would give cannot be wrong yet, so it is as expected."""
    import numpy as np

    outputs = []
    for index, (dtype, shape) in enumerate(types):
        fits = index < len(expected) and expected[index].ndim == len(shape)
        known = expected[index].shape if fits else [1] * len(shape)
        outputs.append(np.zeros([n if n >= 0 else known[axis] for axis, n in enumerate(shape)], dtype))
    return outputs


def execute(parsed: ParsedModel, plan: Any, inputs: dict[str, Any], memory: Any) -> list[Any]:
    """Load a plan, and return what it computes on the GPU."""
    runtime = parsed.trt.Runtime(parsed.log)
    engine = runtime.deserialize_cuda_engine(plan)
    parsed.log.require(engine is not None, "deserialize_cuda_engine")
    return _infer(parsed.trt, engine, inputs, [y.name for y in parsed.outputs()], memory, parsed.log)


def _logger(trt: Any, on_gpu: bool) -> Any:
    """Return a logger, whose class can be made only once the library is imported."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        """Collects the errors, since TensorRT's functions only return whether they have succeeded."""

        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            # Without a GPU, a complaint about the CUDA driver follows every error.
            if int(severity) <= int(trt.ILogger.ERROR) and (on_gpu or "catchCudaError" not in message):
                self.errors.append(message)

        def require(self, succeeded: bool, step: str) -> None:
            if not succeeded:
                raise RuntimeError("\n".join(self.errors) or f"{step} failed without a message")

    return Logger()


def configure_for_gpu(trt: Any, config: Any, log: Any) -> None:
    """Build for the GPU at hand, without the shortcuts that change results on purpose."""
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    if hasattr(trt.BuilderFlag, "STRICT_NANS"):  # Otherwise 0 * x is 0, and x / x is 1, for any x.
        config.set_flag(trt.BuilderFlag.STRICT_NANS)
    # By default TensorRT for RTX builds for a fixed list of GPUs. The other library always builds for this one.
    if hasattr(trt, "ComputeCapability"):
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(trt.ComputeCapability.CURRENT, 0):
            raise GpuUnavailableError("\n".join(["set_compute_capability failed", *log.errors]))


def _profile(builder: Any, network: Any, inputs: dict[str, Any]) -> Any:
    """Return an optimisation profile for just these inputs."""
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name not in inputs:
            raise RuntimeError(f"the network wants the input {tensor.name!r}, which the model does not have")
        array = inputs[tensor.name]
        profile.set_shape(tensor.name, *[array.shape] * 3)
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[array.ravel().tolist()] * 3)
    return profile


def _dtype(trt: Any, dtype: Any) -> Any:
    import numpy as np

    try:
        return np.dtype(trt.nptype(dtype))
    except (TypeError, KeyError):
        raise NotImplementedError(f"outputs of the type {dtype} are not supported") from None


def _converted(trt: Any, array: Any, dtype: Any) -> Any:
    """Return a contiguous copy of an input in the type that the engine reads, which for float64 is float32."""
    import numpy as np

    try:
        wanted = trt.nptype(dtype)
    except (TypeError, KeyError):
        if array.dtype.itemsize != dtype.itemsize:  # Two 4-bit values share a byte there, but not in NumPy.
            raise NotImplementedError(f"inputs of the type {dtype} are not supported") from None
        wanted = array.dtype
    with np.errstate(over="ignore"):
        return array.astype(wanted, order="C")


class _DeviceMemory:
    """The buffers of one run on the GPU, by tensor name."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._buffers: dict[str, ctypes.c_void_p] = {}

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function of CUDA's driver, and raise an error if it fails."""
        if status := getattr(self._cuda, function)(*arguments):
            kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
            raise kind(f"{function} failed with {_error_name(self._cuda, status)}")

    def allocate(self, name: str, size: int) -> int:
        """Return the address of a new buffer. An empty tensor needs one too."""
        if name in self._buffers:
            self.call("cuMemFree_v2", self._buffers.pop(name))
        pointer, length = ctypes.c_void_p(), ctypes.c_size_t(max(size, 1))
        self.call("cuMemAlloc_v2", ctypes.byref(pointer), length)
        self._buffers[name] = pointer
        self.call("cuMemsetD8_v2", pointer, _POISON, length)
        return pointer.value or 0

    def upload(self, name: str, array: Any) -> int:
        address = self.allocate(name, array.nbytes)
        if array.size:
            host, length = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
            self.call("cuMemcpyHtoD_v2", self._buffers[name], host, length)
        return address

    def download(self, name: str, array: Any) -> Any:
        if array.size:
            host, length = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
            self.call("cuMemcpyDtoH_v2", host, self._buffers[name], length)
        return array

    def free(self) -> None:
        while self._buffers:
            self._cuda.cuMemFree_v2(self._buffers.popitem()[1])


def _error_name(cuda: Any, status: int) -> str:
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"CUDA error {status}"


@contextlib.contextmanager
def first_gpu() -> Any:
    """Make the first GPU current, and give its memory. After an error, check whether CUDA still works."""
    cuda, context = _cuda(), ctypes.c_void_p()
    if status := (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuCtxSynchronize()
    ):
        raise GpuUnavailableError(f"CUDA does not work in this process: {_error_name(cuda, status)}")
    memory = _DeviceMemory(cuda)
    try:
        yield memory
    except Exception as error:
        # The first call waits for what is still running. Only an error that stays comes back from the second.
        if cuda.cuCtxSynchronize() and (status := cuda.cuCtxSynchronize()):
            raise CudaContextLostError(f"{_error_name(cuda, status)}\n{error}") from error
        raise
    finally:
        memory.free()


def _allocator(trt: Any, memory: _DeviceMemory) -> Any:
    """Return an output allocator, whose class can be made only once the library is imported."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Serves the outputs whose shapes are known only once the engine runs."""

        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.shapes: dict[str, tuple[int, ...]] = {}
            #: An exception cannot pass through TensorRT, so it is kept here.
            self.error: Exception | None = None

        def reallocate_output(self, name: str, current: Any, size: int, alignment: int) -> int:
            try:
                return memory.allocate(name, size)
            except (MemoryError, RuntimeError) as error:
                self.error = error
                return 0

        def reallocate_output_async(
            self, name: str, current: Any, size: int, alignment: int, stream: Any
        ) -> int:
            return self.reallocate_output(name, current, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()


def _infer(
    trt: Any, engine: Any, inputs: dict[str, Any], outputs: list[str], memory: _DeviceMemory, log: Any
) -> list[Any]:
    """Bind the inputs and outputs of an engine, run it, and return the outputs."""
    import numpy as np

    context, allocator = engine.create_execution_context(), _allocator(trt, memory)
    log.require(context is not None, "create_execution_context")
    #: The arrays that the engine reads or writes in place, which are those that take part in computing shapes.
    on_host: dict[str, Any] = {}

    def bind(name: str, array: Any) -> None:
        if engine.get_tensor_location(name) == trt.TensorLocation.HOST:
            on_host[name] = array
        address = array.ctypes.data if name in on_host else memory.upload(name, array)
        log.require(context.set_tensor_address(name, address), "set_tensor_address")

    def blank(name: str, shape: tuple[int, ...]) -> Any:
        array = np.empty(shape, _dtype(trt, engine.get_tensor_dtype(name)))
        ctypes.memset(array.ctypes.data, _POISON, array.nbytes)
        return array

    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            log.require(context.set_input_shape(name, inputs[name].shape), "set_input_shape")
            bind(name, _converted(trt, inputs[name], engine.get_tensor_dtype(name)))
    log.require(not context.infer_shapes(), "infer_shapes")
    shapes = {name: tuple(context.get_tensor_shape(name)) for name in outputs}
    for name, shape in shapes.items():
        if min(shape, default=0) < 0:
            log.require(context.set_output_allocator(name, allocator), "set_output_allocator")
        else:
            bind(name, blank(name, shape))

    enqueued = context.execute_async_v3(0)
    if allocator.error:
        raise allocator.error
    log.require(enqueued, "execute_async_v3")
    memory.call("cuCtxSynchronize")
    shapes.update(allocator.shapes)
    return [
        on_host[name] if name in on_host else memory.download(name, blank(name, shapes[name]))
        for name in outputs
    ]
