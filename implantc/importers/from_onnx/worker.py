"""The program in which onnxruntime runs. It imports nothing of implantc, so as to start quickly.

Each pickled request is (method of Sessions, arguments), and each reply is (error, result).
"""

import faulthandler
import os
import pickle
import signal
import sys
from typing import Any

import onnxruntime


class Sessions:
    def __init__(self, most_bytes: int) -> None:
        self.open_sessions: dict[str, onnxruntime.InferenceSession] = {}
        kinds = (
            onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR,
            0,
            onnxruntime.OrtMemType.DEFAULT,
        )
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", *kinds),
            onnxruntime.OrtArenaCfg({"max_mem": most_bytes, "arena_extend_strategy": 1}),
        )

    def open(self, key: str, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        self.open_sessions[key] = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def run(self, key: str, feed: dict[str, Any]) -> dict[str, Any]:
        session = self.open_sessions[key]
        names = [each.name for each in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    def close(self) -> None:
        self.open_sessions.clear()


def serve(most_bytes: int, most_seconds: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing printed becomes a reply
    sessions = Sessions(most_bytes)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(most_seconds, exit=True)
        try:
            reply = None, getattr(sessions, method)(*arguments)
        except Exception as error:  # onnxruntime's errors share no base class
            reply = str(error), None  # type: ignore[assignment]
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del arguments, reply  # results hold their part of the capped memory


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
