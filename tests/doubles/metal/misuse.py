"""Misuses the stand-in in the way that its argument names. The stand-in should end the process."""

import ctypes
import mmap
import os
import resource
import sys
from ctypes import byref, c_char_p, c_ulong, c_void_p

standin = ctypes.CDLL(os.environ["TILEC_METAL_LIBRARY"])
for name in ("objc_getClass", "sel_registerName", "objc_autoreleasePoolPush"):
    getattr(standin, name).restype = c_void_p
standin.MTLCreateSystemDefaultDevice.restype = c_void_p

TEXT = """#include <metal_stdlib>
using namespace metal;
kernel void turn(device float *x [[buffer(0)]], uint i [[thread_index_in_threadgroup]]) {
    threadgroup float seen[%d];
    seen[i] = x[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    x[i] = seen[31 - i];
}
"""


class Size(ctypes.Structure):
    _fields_ = [("x", c_ulong), ("y", c_ulong), ("z", c_ulong)]


def send(receiver, selector, *arguments):
    words = (receiver, standin.sel_registerName(selector.encode()), *arguments)
    words = [c_void_p(word) if isinstance(word, int) else word for word in words]
    standin.objc_msgSend.restype = c_void_p
    return standin.objc_msgSend(*words)


def string(text):
    return send(standin.objc_getClass(b"NSString"), "stringWithUTF8String:", text.encode())


def leave_with(error):
    sys.exit(c_char_p(send(send(error, "localizedDescription"), "UTF8String")).value.decode())


class Scene:
    """Everything for a right dispatch, with the encoder still open."""

    def __init__(self, floats=32):
        self.pool = standin.objc_autoreleasePoolPush()
        self.device = device = standin.MTLCreateSystemDefaultDevice()
        options, error = send(standin.objc_getClass(b"MTLCompileOptions"), "new"), c_void_p()
        source = (string(TEXT % floats), options, byref(error))
        library = send(device, "newLibraryWithSource:options:error:", *source) or leave_with(error)
        function = send(library, "newFunctionWithName:", string("turn"))
        pipeline = send(
            device, "newComputePipelineStateWithFunction:error:", function, byref(error)
        )
        self.buffer = send(device, "newBufferWithLength:options:", 256, 0)
        self.queue = send(device, "newCommandQueue")
        self.commands = send(self.queue, "commandBuffer")
        self.encoder = send(self.commands, "computeCommandEncoderWithDispatchType:", 0)
        send(self.encoder, "setComputePipelineState:", pipeline or leave_with(error))

    def bind(self, offset=0, slot=0):
        send(self.encoder, "setBuffer:offset:atIndex:", self.buffer, offset, slot)
        return self

    def dispatch(self, threads=32):
        sizes = Size(1, 1, 1), Size(threads, 1, 1)
        send(self.encoder, "dispatchThreadgroups:threadsPerThreadgroup:", *sizes)
        return self

    def tell(self, name, selector, *arguments):
        send(getattr(self, name), selector, *arguments)
        return self

    def run(self):
        self.tell("encoder", "endEncoding").tell("commands", "commit")
        self.tell("commands", "waitUntilCompleted")
        if error := send(self.commands, "error"):
            leave_with(error)
        return self

    def wrap(self, offset, size):
        address = ctypes.addressof(ctypes.c_char.from_buffer(PAGES)) + offset
        selector = "newBufferWithBytesNoCopy:length:options:deallocator:"
        return self.tell("device", selector, address, size, 0, None)

    def close_pool(self):
        standin.objc_autoreleasePoolPop(c_void_p(self.pool))
        return self


PAGES = mmap.mmap(-1, 2 * mmap.PAGESIZE)

# Each with words from its refusal.
MISUSES = {
    "unrecognized selector": lambda: Scene().tell("device", "newComandQueue"),
    "no buffer slot 31": lambda: Scene().bind(slot=31),
    "more than the 32768": lambda: Scene(floats=8193),
    "align": lambda: Scene().bind(offset=2).dispatch().run(),
    "outside a buffer": lambda: Scene().bind(offset=256),
    "no buffer in slot 0": lambda: Scene().bind(slot=1).dispatch(),
    "not whole pages": lambda: Scene().wrap(16, mmap.PAGESIZE),
    "100 bytes at": lambda: Scene().wrap(0, 100),
    "cannot have 0 bytes": lambda: Scene().tell("device", "newBufferWithLength:options:", 0, 0),
    "take 4097": lambda: Scene().tell("encoder", "setBytes:length:atIndex:", bytes(4097), 4097, 0),
    "pipeline allows 1024": lambda: Scene().bind().dispatch(2048),
    "has not ended": lambda: Scene().tell("commands", "commit"),
    "an encoder that has": lambda: Scene().tell(
        "commands", "computeCommandEncoderWithDispatchType:", 0
    ),
    "already ended": lambda: Scene().tell("encoder", "endEncoding").bind(),
    "released before it has ended": lambda: Scene().close_pool(),
    "already committed": lambda: Scene().run().tell("commands", "commit"),
    "never end": lambda: Scene().tell("commands", "waitUntilCompleted"),
    "would block": lambda: [scene.tell("queue", "commandBuffer") for scene in [Scene()] * 64],
    "MTLBuffer is used after": lambda: Scene().tell("buffer", "release").bind(),
    "MTLCommandBuffer is used after": lambda: Scene().run().close_pool().tell("commands", "status"),
    "is needed, not nil": lambda: Scene().tell("encoder", "setComputePipelineState:", None),
    "with no pool": lambda: string("loose"),
    "has the types vQ, not vq": lambda: standin.standin_check_signature(
        b"setLanguageVersion:", b"vq"
    ),
    "no class has": lambda: standin.standin_check_signature(b"setLanguage:", b"vQ"),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if len(sys.argv) > 1:
        MISUSES[sys.argv[1]]()
    else:
        Scene().wrap(0, mmap.PAGESIZE).bind(offset=4).dispatch().run().close_pool()
        print(*MISUSES, sep="\n")
