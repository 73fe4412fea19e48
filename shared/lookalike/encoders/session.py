"""An ONNX Runtime session on the CPU."""

import os
from pathlib import Path

from lookalike.encoders.base import GraphInputs, Precision
from lookalike.imaging.arrays import Floats


class Session:
    """Runs one graph. Thread-safe, but not fork-safe.

    Args:
        graph_path: The ONNX file.
        precision: The precision in which that graph was built.
        thread_count: Threads used by one run. Outputs do not depend on it.
        unsigned_weights: Selects slower int8 kernels that cannot saturate on x86 CPUs without VNNI.
    """

    def __init__(
        self, graph_path: Path, precision: Precision, thread_count: int = 1, *, unsigned_weights: bool = False
    ) -> None:
        # ONNX Runtime reads this variable at import time.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.x64quantprecision", str(int(unsigned_weights)))
        self._session = onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
        self.precision: Precision = precision

    def run_graph(self, inputs: GraphInputs) -> list[Floats]:
        """Return all outputs for `inputs`, which hold one image or text: a batch would share quantization scales."""
        return list(self._session.run(None, inputs))
