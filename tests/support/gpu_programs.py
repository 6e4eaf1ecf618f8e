"""Selection of the CUDA or XLA program of the backend "gpu", with emulation on the CPU if there is no GPU."""

import ctypes
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import snn_tb as tb
from snn_tb.backends.engine.cpu import machine_code
from snn_tb.backends.engine.cuda import program as cuda_program
from snn_tb.backends.engine.runner import run_engine
from snn_tb.backends.engine.xla.program import XlaProgram
from snn_tb.backends.registry import SPIKING_BACKENDS, Backend

HAS_GPU = jax.default_backend() == "gpu"
PROGRAMS = {"cuda": cuda_program.create_cuda_program, "xla": XlaProgram}

LIBC = ctypes.CDLL(None)
HOST_PATCHES = {
    r"define ptx_kernel (void @\"advance\"\()": r"define \1i32 %tid, i32 %ctaid, ptr %barrier, ",
    r"call i32 @\"llvm.nvvm.read.ptx.sreg.(\w+).x\"\(\)": r"add i32 %\1, 0",
    r"call void @\"llvm.nvvm.barrier0\"\(\)": "call i32 @pthread_barrier_wait(ptr %barrier)",
    r"declare void @\"llvm.nvvm.barrier0\"\(\)": "declare i32 @pthread_barrier_wait(ptr)",
    r"external addrspace\(3\) global \[0 x i8\]": "internal addrspace(3) global [65536 x i8] zeroinitializer",
    "__nv_": "",
}
SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, *[ctypes.c_uint64] * 9)


class HostKernel:
    """A CUDA kernel whose LLVM IR is patched to run on the host CPU."""

    def __init__(self, kernel):
        self.source = kernel.build_module()

    def build_module(self):
        return self

    def __str__(self):
        self.source.triple, self.source.data_layout = self.triple, self.data_layout
        text = str(self.source)
        for pattern, replacement in HOST_PATCHES.items():
            text = re.sub(pattern, replacement, text)
        return text


class EmulatedDevice:
    """A mock `CudaDevice` that runs blocks in sequence, with one OS thread per CUDA thread. It loads no PTX."""

    shared_bytes = 2**16

    def __init__(self):
        self.launch_count, self.shared_memory_lock = 0, threading.Lock()

    def load_function(self, kernel):
        return machine_code.link_object(machine_code.compile_kernel(HostKernel(kernel)), SIGNATURE)

    def allocate_memory(self, size):
        content = np.full(size, 0xAB, np.uint8)
        return SimpleNamespace(address=content.ctypes.data, content=content)

    def copy_to_device(self, address, values):
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def copy_to_host(self, address, width, rows=1, pitch=0):
        data = b"".join(ctypes.string_at(address + row * pitch, width) for row in range(rows))
        return np.frombuffer(data, np.uint8).reshape(rows, width)

    def launch_kernel(self, function, block_count, thread_count, shared_bytes, arguments):
        barrier = ctypes.create_string_buffer(64)
        LIBC.pthread_barrier_init(barrier, None, thread_count)

        def run_thread(thread):
            for block in range(block_count):
                function(thread, block, ctypes.addressof(barrier), *arguments)

        with self.shared_memory_lock, ThreadPoolExecutor(thread_count) as pool:
            self.launch_count += 1
            list(pool.map(run_thread, range(thread_count)))


@contextmanager
def use_gpu_program(name):
    """Force the backend "gpu" to use `PROGRAMS[name]`, regardless of the network's size."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SPIKING_BACKENDS, "gpu", Backend(partial(run_engine, compile_for_target=PROGRAMS[name])))
        if not HAS_GPU:
            devices, emulated_devices = jax.devices(), [EmulatedDevice()]
            patch.setattr(jax, "devices", lambda platform=None: devices)
            patch.setattr(cuda_program, "list_devices", lambda: emulated_devices)
            patch.setattr(cuda_program, "get_ptx", lambda kernel: kernel)
            patch.setattr(cuda_program, "THREAD_RANGE", (3, 3))
        yield


def create_timing_case(circuit):
    """Return arguments of `simulate` with every intervention, a `Wait` and a `Repeat`, in two different trials."""
    model = tb.Model({"a": [1.0, -1.0], "b": [-1.0, 1.0]}, {"index": ["a", "b"]})
    collapse = None if circuit == "cortical" else [[1], [2]]
    steps = [tb.Repeat([tb.Sample("index")], 2, 2, collapse=collapse), tb.Wait([45, 60])]
    interventions = [
        tb.Stimulate("a", 2.0, start_ms=10, trials=[False, True]),
        tb.Silence("interneurons", start_ms=220, stop_ms=240, fraction=0.5),
        tb.ScaleSynapses("top_down", 0.5, stop_ms=300),
    ]
    return {"model": model, "steps": steps, "circuit": circuit, "interventions": interventions}
