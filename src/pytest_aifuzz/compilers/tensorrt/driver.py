"""The calls into TensorRT or TensorRT for RTX. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
from typing import Any


def _cuda() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def has_gpu() -> bool:
    """CUDA does not survive a fork after this."""
    count = ctypes.c_int()
    with contextlib.suppress(OSError):
        return not _cuda().cuInit(0) and not _cuda().cuDeviceGetCount(ctypes.byref(count)) and count.value > 0
    return False


def load(name: str = "auto") -> dict[str, str]:
    """Only TensorRT for RTX builds without a GPU, so it is preferred."""
    if name == "auto":
        name = "tensorrt_rtx" if importlib.util.find_spec("tensorrt_rtx") else "tensorrt"
    return {name: importlib.import_module(name).__version__}


def passes(options: dict[str, Any]) -> list[str]:
    return []


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Without a GPU, return the dtype and shape of each output in place of its values."""
    trt = importlib.import_module(options["library"])
    errors: list[str] = []

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def log(self, severity: Any, message: str) -> None:
            # Without a GPU, a complaint about the CUDA driver follows every error.
            if int(severity) <= int(trt.ILogger.ERROR) and (
                options["execute"] or "catchCudaError" not in message
            ):
                errors.append(message)

    logger = Logger()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise RuntimeError(
            "\n".join([*(str(parser.get_error(i)) for i in range(parser.num_errors)), *errors])
        )

    trace.phase("compile")
    config = builder.create_builder_config()
    if options["execute"] and hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name not in inputs:
            raise RuntimeError(f"the network wants the input {tensor.name!r}, which the model does not have")
        array = inputs[tensor.name]
        profile.set_shape(tensor.name, *[array.shape] * 3)
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[array.ravel().tolist()] * 3)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("\n".join(errors) or "the build failed without a message")

    trace.phase("run")
    outputs = [network.get_output(index) for index in range(network.num_outputs)]
    if not options["execute"]:
        return [[_dtype(trt, y.dtype).name, list(y.shape)] for y in outputs]
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    results = engine and _execute(trt, engine, inputs, [y.name for y in outputs])
    if not results:
        raise RuntimeError("\n".join(errors) or "the engine failed without a message")
    return results


def _dtype(trt: Any, dtype: Any) -> Any:
    import numpy as np

    try:
        return np.dtype(trt.nptype(dtype))
    except (TypeError, KeyError):
        raise NotImplementedError(f"outputs of the type {dtype} are not supported") from None


def _execute(trt: Any, engine: Any, inputs: dict[str, Any], outputs: list[str]) -> Any:
    import numpy as np

    cuda = _cuda()
    buffers: dict[str, ctypes.c_void_p] = {}
    shapes: dict[str, tuple[int, ...]] = {}

    def check(function: str, *arguments: Any) -> None:
        if status := getattr(cuda, function)(*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {status}")

    def allocate(name: str, size: int) -> int:
        if name in buffers:
            cuda.cuMemFree_v2(buffers.pop(name))
        buffers[name] = pointer = ctypes.c_void_p()
        check("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(max(size, 1)))
        # An output that is never written must not look like zeros.
        check("cuMemsetD8_v2", pointer, 0x40, ctypes.c_size_t(max(size, 1)))
        return pointer.value or 0

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Some shapes are known only once the engine runs."""

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            return allocate(name, size)

        def reallocate_output_async(
            self, name: str, memory: Any, size: int, alignment: int, stream: Any
        ) -> int:
            return allocate(name, size)

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    primary = ctypes.c_void_p()
    check("cuInit", 0)
    check("cuDevicePrimaryCtxRetain", ctypes.byref(primary), 0)
    check("cuCtxSetCurrent", primary)
    context, allocator = engine.create_execution_context(), Allocator()
    if context is None:
        return None
    arrays = {name: np.array(array, order="C") for name, array in inputs.items()}
    try:
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
                context.set_output_allocator(name, allocator)
                continue
            array = arrays[name]
            context.set_input_shape(name, array.shape)
            if engine.get_tensor_location(name) == trt.TensorLocation.HOST:
                context.set_tensor_address(name, array.ctypes.data)
                continue
            context.set_tensor_address(name, allocate(name, array.nbytes))
            check(
                "cuMemcpyHtoD_v2",
                buffers[name],
                ctypes.c_void_p(array.ctypes.data),
                ctypes.c_size_t(array.nbytes),
            )
        if not context.execute_async_v3(0):
            return None
        check("cuCtxSynchronize")
        results = []
        for name in outputs:
            shape = shapes[name] if name in shapes else tuple(context.get_tensor_shape(name))
            y = np.empty(shape, _dtype(trt, engine.get_tensor_dtype(name)))
            if y.size:
                check(
                    "cuMemcpyDtoH_v2",
                    ctypes.c_void_p(y.ctypes.data),
                    buffers[name],
                    ctypes.c_size_t(y.nbytes),
                )
            results.append(y)
        return results
    finally:
        for pointer in buffers.values():
            cuda.cuMemFree_v2(pointer)
