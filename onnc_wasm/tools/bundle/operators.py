"""The models of one operator each that transformers.js makes sessions from, for its own arithmetic.

Most leave a rank or an axis to the run, which a build cannot. So a model of fixed rank is built in
its place, and runtime/operators.mjs reshapes what is fed. Their bytes are written anew here, since
a session is told nothing else about them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx
import onnx.parser

_IMAGE = "r (float[b,c,h,w] x, int64[4] s) => (float[b,c,h,w] y)"
_RESIZE = '{ y = Resize <mode = "%s"> (x, "", "", s) }'
_RESIZE_PLANES = """(float[b,c,h,w] x, int64[2] s) => (float[] y)
    { y = Resize <mode = "%s", axes = [2, 3]> (x, "", "", s) }"""
_STFT = """(float[b,s,c] s, int64 j, float[w] w, int64 l) => (float[b,f,d,c] o)
    { o = STFT <onesided = 1> (s, j, w, l) }"""
_DFT = '{ y = DFT <onesided = 1> (x, "", a) }'
_TOP_K = "(float[%s] x, int64[1] k) => (float[] v, int64[] i) { v, i = TopK (x, k) }"


@dataclass(frozen=True)
class OneOperator:
    name: str  # Of its function in runtime/operators.mjs.
    built: str
    # As versions 3 and 4 have it: its IR version, opset, whether it has a producer, and its graph.
    spellings: tuple[tuple[int, int, bool, str], ...]

    def model(self) -> onnx.ModelProto:
        return _parsed(10, 21, False, f"{self.name} {self.built}")

    def originals(self) -> Iterator[onnx.ModelProto]:
        return (_parsed(*spelling) for spelling in self.spellings)


OPERATORS = (
    OneOperator(
        "nearest",
        _IMAGE[1:] + _RESIZE % "nearest",
        ((10, 21, True, _IMAGE + _RESIZE % "nearest"),),
    ),
    *(
        OneOperator(mode, _RESIZE_PLANES % mode, ((9, 20, True, _IMAGE + _RESIZE % mode),))
        for mode in ("linear", "cubic")
    ),
    OneOperator(
        "matmul",
        "(float[p,q,m,k] a, float[r,s,k,n] b) => (float[] c) { c = MatMul (a, b) }",
        ((9, 20, True, "r (float[] a, float[] b) => (float[] c) { c = MatMul (a, b) }"),),
    ),
    OneOperator("stft", _STFT.replace("[b,s,c]", "[b,n,1]"), ((7, 17, True, f"s {_STFT}"),)),
    OneOperator(
        "rfft",
        f"(float[p,n,q,1] x) => (float[] y) <int64 a = {{1}}> {_DFT}",
        (
            (9, 20, True, f"d (float[s,c] x, int64 a) => (float[s,c] y) {_DFT}"),
            (9, 20, False, f"d (float[?,?,1] x, int64 a) => (float[?,?,2] y) {_DFT}"),
        ),
    ),
    OneOperator("topk", _TOP_K % "m,n", ((10, 21, True, f"t {_TOP_K % ''}"),)),
    OneOperator(
        "slice",
        """(float[p,q,r,u,v] x, int64[5] s, int64[5] e, int64[5] t) => (float[] y)
        { y = Slice (x, s, e, "", t) }""",
        (
            (
                7,
                13,
                True,
                """r (float[] x, int64[] s, int64[] e, int64[] a, int64[] t) => (float[] y)
                { y = Slice (x, s, e, a, t) }""",
            ),
        ),
    ),
)


def _parsed(ir_version: int, opset: int, has_producer: bool, text: str) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=ir_version, graph=onnx.parser.parse_graph(text))
    model.opset_import.add(version=opset)
    model.graph.node[0].ClearField("domain")
    if has_producer:
        model.producer_name = ""
    return model
