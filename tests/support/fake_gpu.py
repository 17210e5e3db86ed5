"""Stands in for the CUDA driver and for TensorRT's runtime, as their manuals describe them.

The parser and the builder are the real ones, so an engine has the real names and types of inputs and outputs. It
computes with ONNX's reference, from the bytes at the addresses that it was given.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
import onnx
import tensorrt_rtx as real
from onnx.reference import ReferenceEvaluator

from pytest_aifuzz.compilers import tensorrt

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 201, 700
ERROR_NAMES = {
    INVALID_VALUE: b"CUDA_ERROR_INVALID_VALUE",
    OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY",
    INVALID_CONTEXT: b"CUDA_ERROR_INVALID_CONTEXT",
    ILLEGAL_ADDRESS: b"CUDA_ERROR_ILLEGAL_ADDRESS",
}
#: The first address on the device. No host memory can lie there.
DEVICE = 2**60


def needs_context(function):
    return lambda cuda, *arguments: cuda.status() or function(cuda, *arguments)


class Cuda:
    """libcuda. After a fault in a kernel, every call fails until the process ends."""

    def __init__(self):
        self.buffers, self.allocations, self.capacity = {}, 0, 2**20
        self.has_context, self.fault, self.kernels = False, 0, []

    def status(self):
        return self.fault or (0 if self.has_context else INVALID_CONTEXT)

    def cuInit(self, flags):
        return 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        context._obj.value = 1
        return 0

    def cuCtxSetCurrent(self, context):
        self.has_context = bool(context.value)
        return 0

    def cuGetErrorName(self, status, name):
        name._obj.value = ERROR_NAMES[status]
        return 0

    @needs_context
    def cuCtxSynchronize(self):
        while self.kernels:
            self.kernels.pop(0)()
        return self.fault

    @needs_context
    def cuMemAlloc_v2(self, pointer, size):
        if not 0 < size.value <= self.capacity:
            return OUT_OF_MEMORY if size.value else INVALID_VALUE
        self.allocations += 1
        pointer._obj.value = DEVICE + self.allocations * 2**32
        self.buffers[pointer._obj.value] = bytearray(size.value)
        return 0

    @needs_context
    def cuMemFree_v2(self, pointer):
        del self.buffers[pointer.value]
        return 0

    @needs_context
    def cuMemsetD8_v2(self, pointer, byte, size):
        return self.write(pointer.value, bytes([byte]) * size.value)

    @needs_context
    def cuMemcpyHtoD_v2(self, pointer, host, size):
        return self.write(pointer.value, ctypes.string_at(host, size.value))

    @needs_context
    def cuMemcpyDtoH_v2(self, host, pointer, size):
        if size.value > len(buffer := self.buffers[pointer.value]):
            return INVALID_VALUE
        ctypes.memmove(host, bytes(buffer), size.value)
        return 0

    def write(self, address, data):
        if len(data) > len(self.buffers[address]):
            return INVALID_VALUE
        self.buffers[address][: len(data)] = data
        return 0


class Gpu:
    """The library, with a GPU. Its public attributes plant faults."""

    def __init__(self):
        self.cuda = Cuda()
        #: The function of the execution context, or of the builder's configuration, that fails.
        self.refused = ""
        #: The operator whose kernel makes an illegal access, and the one whose kernel writes nothing.
        self.faulting = self.idle = ""
        #: The shapes of outputs on the device are known only from a run, as when they depend on data.
        self.late_shapes = False
        self.configs = []

    def __getattr__(self, name):
        return getattr(real, name)

    def install(self, patch):
        load = tensorrt.driver.importlib.import_module
        modules = SimpleNamespace(import_module=lambda name: self if name == real.__name__ else load(name))
        patch.setattr(tensorrt.driver, "importlib", SimpleNamespace(**vars(modules), util=tensorrt.util))
        patch.setattr(tensorrt.driver, "_cuda", lambda: self.cuda)
        patch.setattr(tensorrt.TensorRt, "_can_use_gpu", lambda _: True)
        return self

    def accepts(self, function):
        if function == self.refused:
            message = f"{function}: Error Code 3: API Usage Error (Parameter check failed in {function}.)"
            self.logger.log(real.ILogger.ERROR, message)
        return function != self.refused

    def Builder(self, logger):
        self.logger = logger
        return Builder(self, real.Builder(logger))

    def OnnxParser(self, network, logger):
        parser = real.OnnxParser(network, logger)

        def parse(model):
            self.model = onnx.load_from_string(model)
            return parser.parse(model)

        return Wrapper(parser, parse=parse)

    def Runtime(self, logger):
        def deserialize_cuda_engine(plan):
            # This GPU is none of those that an engine is built for by default.
            if plan.capabilities == [real.ComputeCapability.CURRENT] and self.accepts(
                "deserialize_cuda_engine"
            ):
                return Engine(self, plan.network)
            return None

        return SimpleNamespace(deserialize_cuda_engine=deserialize_cuda_engine)


class Wrapper:
    def __init__(self, wrapped, **replaced):
        vars(self).update(replaced, wrapped=wrapped)

    def __getattr__(self, name):
        return getattr(self.wrapped, name)


class Builder(Wrapper):
    def __init__(self, gpu, builder):
        super().__init__(builder, gpu=gpu)

    def create_builder_config(self):
        def set_compute_capability(capability, index):
            config.capabilities.append(capability)
            is_valid = index < config.num_compute_capabilities == 1 and self.gpu.cuda.has_context
            return is_valid and self.gpu.accepts("set_compute_capability")

        config = Wrapper(self.wrapped.create_builder_config(), capabilities=[], num_compute_capabilities=0)
        config.set_compute_capability = set_compute_capability
        self.gpu.configs.append(config)
        return config

    def build_serialized_network(self, network, config):
        if self.wrapped.build_serialized_network(network, config.wrapped) is not None:
            return SimpleNamespace(network=network, capabilities=config.capabilities)
        return None


class Engine:
    def __init__(self, gpu, network):
        self.gpu, self.network = gpu, network
        self.inputs = {t.name: t for t in map(network.get_input, range(network.num_inputs))}
        self.outputs = {t.name: t for t in map(network.get_output, range(network.num_outputs))}
        self.tensors = self.inputs | self.outputs
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return real.TensorIOMode.INPUT if name in self.inputs else real.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.tensors[name].dtype

    def get_tensor_location(self, name):
        return real.TensorLocation.HOST if self.tensors[name].is_shape_tensor else real.TensorLocation.DEVICE

    def create_execution_context(self):
        return Context(self) if self.gpu.accepts("create_execution_context") else None


class Context:
    def __init__(self, engine):
        self.engine, self.gpu, self.cuda = engine, engine.gpu, engine.gpu.cuda
        self.shapes, self.addresses, self.allocators = {}, {}, {}
        self.operators = {node.op_type for node in self.gpu.model.graph.node}

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return self.gpu.accepts("set_input_shape")

    def set_tensor_address(self, name, address):
        on_host = self.engine.get_tensor_location(name) == real.TensorLocation.HOST
        assert on_host == (address not in self.cuda.buffers)
        self.addresses[name] = address
        return self.gpu.accepts("set_tensor_address")

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return self.gpu.accepts("set_output_allocator")

    def infer_shapes(self):
        return [name for name in self.engine.inputs if name not in self.shapes or name not in self.addresses]

    def get_tensor_shape(self, name):
        shape = self._results()[name].shape
        is_late = self.gpu.late_shapes and self.engine.get_tensor_location(name) == real.TensorLocation.DEVICE
        return real.Dims([-1] * len(shape) if is_late else shape)

    def _read(self, name, declared):
        """An input, from the bytes of the engine's type. It is given in the model's type, for the reference."""
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        stored = (
            dtype if dtype.name == "bfloat16" else np.dtype(real.nptype(self.engine.get_tensor_dtype(name)))
        )
        count, address = int(np.prod(self.shapes[name])), self.addresses[name]
        data = self.cuda.buffers.get(address) or ctypes.string_at(address, count * stored.itemsize)
        return np.frombuffer(bytes(data), stored, count).reshape(self.shapes[name]).astype(dtype)

    def _results(self):
        graph = self.gpu.model.graph
        values = ReferenceEvaluator(self.gpu.model).run(
            None, {x.name: self._read(x.name, x) for x in graph.input}
        )
        return {
            y.name: np.asarray(value, real.nptype(self.engine.get_tensor_dtype(y.name)))
            for y, value in zip(graph.output, values, strict=True)
        }

    def execute_async_v3(self, stream):
        results = self._results()
        for name, allocator in self.allocators.items():
            self.addresses[name] = allocator.reallocate_output_async(
                name, None, results[name].nbytes, 256, stream
            )
            allocator.notify_shape(name, real.Dims(results[name].shape))
        if self.cuda.status() or not all(map(self.addresses.get, self.engine.tensors)):
            return False
        self.cuda.kernels.append(lambda: self._kernel(results))
        return self.gpu.accepts("execute_async_v3")

    def _kernel(self, results):
        if self.gpu.faulting in self.operators:
            self.cuda.fault = ILLEGAL_ADDRESS
        elif self.gpu.idle not in self.operators:
            for name, value in results.items():
                if self.addresses[name] not in self.cuda.buffers:
                    ctypes.memmove(self.addresses[name], value.tobytes(), value.nbytes)
                elif self.cuda.write(self.addresses[name], value.tobytes()):
                    self.cuda.fault = ILLEGAL_ADDRESS
