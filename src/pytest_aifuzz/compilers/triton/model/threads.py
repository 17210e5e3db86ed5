"""Runs the threads of a translated kernel as coroutines, each on a stack of its own."""

from __future__ import annotations

import ctypes
import mmap
import platform
from string import Template

import numpy as np

from ....core.case import Array
from .traps import RECORD_BYTES, NotModelled

#: What a record holds in place of the number of a trap.
FINISHED, NOT_STARTED = 2**31 - 1, -1
_JUMP_BUFFER_BYTES = 512
#: Without optimisation, nearly each value of a kernel gets a place on the stack.
_STACK_BYTES_PER_LINE, _STACK_SPARE_BYTES = 96, 2**16
_X86_FEATURES = ("sse4.2", "avx", "avx2", "f16c", "fma")

# glibc's `makecontext` starts a thread. `_setjmp` and `_longjmp` then switch without a system call. A thread's jump
# buffer is at the bottom of its stack. LLVM calls the last function to round, and not every system has it.
_RUNTIME = Template("""
@record = global ptr null
@jump = global ptr null
@scheduler = global [$jump x i8] zeroinitializer, align 16
@context = global [8192 x i8] zeroinitializer, align 16
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32)
declare i32 @getcontext(ptr) returns_twice
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @setcontext(ptr)

define void @suspend(i32 %trap) {
  %record = load ptr, ptr @record
  store i32 %trap, ptr %record
  %jump = load ptr, ptr @jump
  %back = call i32 @_setjmp(ptr %jump)
  %is_back = icmp ne i32 %back, 0
  br i1 %is_back, label %resumed, label %leave
leave:
  call void @_longjmp(ptr @scheduler, i32 1)
  unreachable
resumed:
  ret void
}

define void @thread.main() {
  $call
  call void @suspend(i32 $finished)
  unreachable
}

define void @thread.resume(ptr %record, ptr %stack) {
  store ptr %record, ptr @record
  store ptr %stack, ptr @jump
  %back = call i32 @_setjmp(ptr @scheduler)
  %is_back = icmp ne i32 %back, 0
  br i1 %is_back, label %done, label %enter
enter:
  %trap = load i32, ptr %record
  %is_new = icmp eq i32 %trap, $not_started
  br i1 %is_new, label %start, label %resume
start:
  call i32 @getcontext(ptr @context)
  store ptr %stack, ptr getelementptr (i8, ptr @context, i64 16)
  store i64 $stack, ptr getelementptr (i8, ptr @context, i64 32)
  call void (ptr, ptr, i32, ...) @makecontext(ptr @context, ptr @thread.main, i32 0)
  call i32 @setcontext(ptr @context)
  unreachable
resume:
  call void @_longjmp(ptr %stack, i32 1)
  unreachable
done:
  ret void
}

define void @threads.resume(ptr %threads, i64 %count, ptr %records, ptr %stacks) {
entry:
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %place = getelementptr i64, ptr %threads, i64 %index
  %thread = load i64, ptr %place
  %record = getelementptr [$record x i8], ptr %records, i64 %thread
  %stack = getelementptr [$stack x i8], ptr %stacks, i64 %thread
  call void @thread.resume(ptr %record, ptr %stack)
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

define half @__truncdfhf2(double %x) {
  %single = fptrunc double %x to float
  %apart = freeze float %single
  %y = fptrunc float %apart to half
  ret half %y
}
""")


class Threads:
    """Native code for a kernel, and the records and stacks of so many threads."""

    def __init__(self, functions: str, call: str, count: int) -> None:
        """`call` is the instruction with which each thread calls the kernel."""
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = [name for name in _X86_FEATURES if llvm.get_host_cpu_features().get(name)]
        if platform.machine() == "x86_64" and "f16c" not in features:
            raise NotModelled("a processor without instructions for float16")
        # An odd number of cache lines keeps the threads' frames from evicting each other.
        stack_bytes = (_STACK_SPARE_BYTES + _STACK_BYTES_PER_LINE * functions.count("\n")) // 128 * 128 + 64
        sizes = {"jump": _JUMP_BUFFER_BYTES, "record": RECORD_BYTES, "stack": stack_bytes}
        runtime = _RUNTIME.substitute(sizes, call=call, finished=FINISHED, not_started=NOT_STARTED)
        try:
            module = llvm.parse_assembly(f"{runtime}\n{functions}")
            module.verify()
        except RuntimeError as error:
            reason = str(error).rpartition("error: ")[2].partition("\n")[0]
            raise NotModelled(f"IR that llvmlite refuses: {reason}") from error
        target = llvm.Target.from_default_triple()
        machine = target.create_target_machine(
            features=",".join(f"+{name}" for name in features), opt=0, jit=True
        )
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
        self._resume = signature(self._engine.get_function_address("threads.resume"))
        self.records = np.zeros((count, RECORD_BYTES), np.uint8)
        #: For each thread, the number of the trap at which it has stopped.
        self.traps = self.records.view(np.int32)[:, 0]
        self._stacks = np.frombuffer(mmap.mmap(-1, count * stack_bytes, mmap.MAP_PRIVATE), np.uint8)
        self._places = self.records.ctypes.data, self._stacks.ctypes.data

    def resume(self, threads: Array) -> None:
        """Run each of these threads up to its next trap, or to its end."""
        if len(threads):
            self._resume(threads.tobytes(), len(threads), *self._places)
