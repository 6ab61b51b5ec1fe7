"""A script that compiles with NVRTC for `nvrtc_pool.py`. It imports little, so that it starts at once."""

import ctypes
import marshal
import os
import select
import signal
import sys
import threading

IDLE_S = 20


def _strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*items)


def build(
    nvrtc: ctypes.CDLL, text: bytes, name: bytes, headers: dict[bytes, bytes], names: list[bytes], options: list[bytes]
) -> tuple[str, bytes, bytes, list[bytes]]:
    """The error if there is one, the log, the cubin, and the mangled form of each of the `names`."""
    program, size, lowered = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_char_p()

    def read(part: str) -> bytes:
        if getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size)):
            return b""
        getattr(nvrtc, f"nvrtcGet{part}")(program, data := ctypes.create_string_buffer(size.value))
        return data.raw

    def mangled(expression: bytes) -> bytes:
        nvrtc.nvrtcGetLoweredName(program, expression, ctypes.byref(lowered))
        return lowered.value or b""

    included = len(headers), _strings([*headers.values()]), _strings([*headers])
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, name, *included)
    for expression in dict.fromkeys(names):
        status = status or nvrtc.nvrtcAddNameExpression(program, expression)
    status = status or nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
    try:
        if status:
            return nvrtc.nvrtcGetErrorString(status).decode(), read("ProgramLog"), b"", []
        return "", read("ProgramLog"), read("CUBIN"), [*map(mangled, names)]
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _end_with(pipe: int) -> None:
    """When its other end closes, even in the middle of a compile."""
    watch = select.poll()
    watch.register(pipe, select.POLLHUP)
    watch.poll()
    os._exit(0)


def serve(libraries: list[str]) -> None:
    # NVRTC must not get at the pipes, as it could through `#include "/dev/stdin"` or by printing.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for own in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), own)
    threading.Thread(target=_end_with, args=[requests.fileno()], daemon=True).start()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    nvrtc, *_ = map(ctypes.CDLL, libraries)
    nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
    while select.select([requests], [], [], IDLE_S)[0]:
        timeout_s, folder, *request = marshal.load(requests)
        os.chdir(folder)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        answer = build(nvrtc, *request)
        signal.setitimer(signal.ITIMER_REAL, 0)
        answers.write(marshal.dumps(answer))
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1:])
