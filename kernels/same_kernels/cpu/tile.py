"""The one inner loop of every CPU product: a tile of outputs held in vector registers.

Left to itself LLVM neither keeps a tile in registers nor finds the instruction that multiplies
pairs of 16-bit integers, so this file writes the loop as LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from same_kernels.cpu.compiler import call

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
if "+avx512bw" in _FEATURES:
    LANES, PANEL, _PAIR_DOT = 16, 64, "llvm.x86.avx512.pmaddw.d.512"
elif "+avx2" in _FEATURES:
    LANES, PANEL, _PAIR_DOT = 8, 16, "llvm.x86.avx2.pmadd.wd"
else:
    LANES, PANEL, _PAIR_DOT = 4, 8, ""
ROWS = 6  # with PANEL columns, as many sums as the registers hold

_BYTE, _WORD, _INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_WORD, LANES)


class _Operand:
    """An array whose last axis is contiguous, addressed in 32-bit words."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder = builder
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.stride, *inner = cgutils.unpack_tuple(builder, array.strides)
        self.data = builder.bitcast(array.data, _BYTE.as_pointer())
        self.panel_stride = None
        if kind.ndim == 3:  # panels, which are taken to lie side by side
            self.panel_stride, self.stride, self.shape = self.stride, inner[0], self.shape[1:]

    def at(self, row: Any, word: Any, kind: Any) -> Any:
        build, start = self.builder, _INDEX(0)
        if self.panel_stride is not None:
            start, word = build.mul(self.panel_stride, _INDEX(word // PANEL)), word % PANEL
        row, word = (_INDEX(i) if isinstance(i, int) else i for i in (row, word))
        offset = build.add(
            build.add(start, build.mul(row, self.stride)), build.mul(word, _INDEX(4))
        )
        return build.bitcast(build.gep(self.data, [offset]), kind.as_pointer())

    def load(self, row: Any, word: Any, kind: Any) -> Any:
        return self.builder.load(self.at(row, word, kind), align=4)


def _splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _WORD(0))
    return builder.shuffle_vector(vector, vector, _WORDS(None))


def _multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    if total.type == _FLOATS:
        return call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, total)
    if _PAIR_DOT:
        halves = ir.VectorType(ir.IntType(16), 2 * LANES)
        pairs = (builder.bitcast(words, halves) for words in (left, right))
        return builder.add(total, call(builder, _PAIR_DOT, _WORDS, *pairs))
    for shift in (16, 0):
        raised = (builder.shl(words, _WORDS(shift)) for words in (left, right))
        total = builder.add(total, builder.mul(*(builder.ashr(w, _WORDS(16)) for w in raised)))
    return total


def _emit_prefetch(builder: Any, right: _Operand, step: Any, start: Any, pace: Any) -> None:
    lines = max(1, PANEL // 16)  # of 64 bytes, in one step of a panel
    for line in range(lines):
        part = builder.udiv(builder.mul(pace, _INDEX(line)), _INDEX(lines))
        offset = builder.add(builder.mul(step, pace), builder.add(start, part))
        address = builder.gep(right.data, [offset])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _WORD(0), _WORD(2), _WORD(1))


def _emit_sums(
    builder: Any, left: _Operand, right: _Operand, ahead: Any, kind: Any, cells: Any
) -> Any:
    """The sums of `cells`, which are (row, first column) pairs, as float vectors."""
    sums = {cell: cgutils.alloca_once(builder, kind) for cell in cells}
    for total in sums.values():
        builder.store(kind(None), total)
    with cgutils.for_range(builder, right.shape[0]) as loop:
        if ahead:
            _emit_prefetch(builder, right, loop.index, *ahead)
        for (row, column), total in sums.items():
            factor = _splat(builder, left.load(row, loop.index, kind.element))
            weights = right.load(loop.index, column, kind)
            builder.store(_multiply_add(builder, factor, weights, builder.load(total)), total)
    loaded = {cell: builder.load(total) for cell, total in sums.items()}
    return {c: v if kind == _FLOATS else builder.sitofp(v, _FLOATS) for c, v in loaded.items()}


def _emit_stores(builder: Any, sums: Any, addend: _Operand | None, out: _Operand) -> None:
    width = max(column for _, column in sums) + LANES
    with builder.if_else(builder.icmp_signed(">=", out.shape[1], _INDEX(width))) as (whole, edge):
        with whole:
            for (row, column), total in sums.items():
                if addend:
                    total = builder.fadd(total, addend.load(row, column, _FLOATS))
                builder.store(total, out.at(row, column, _FLOATS), align=4)
        with edge:
            single = ir.FloatType()
            for (row, first), total in sums.items():
                rest = builder.sub(out.shape[1], _INDEX(first))
                count = call(builder, "llvm.smin.i64", _INDEX, rest, _INDEX(LANES))
                with cgutils.for_range(builder, count) as lane:
                    column = builder.add(lane.index, _INDEX(first))
                    value = builder.extract_element(total, lane.index)
                    if addend:
                        value = builder.fadd(value, addend.load(row, column, single))
                    builder.store(value, out.at(row, column, single))


def make_tile(width: int, most_rows: int = ROWS) -> Any:
    """A function that sets `out = addend + row_scales · (left @ right) · column_scales`.

    `out` is float32, with at most `most_rows` rows and `width` columns. `left` and `right` are both
    float32 or both int16. A row of `right` is one step of the sum: `width` floats, or `width`
    pairs of integers from two neighbouring steps. `right` may instead be `width / PANEL` panels.
    `addend` may be None, and so may both scales.
    `ahead` is None, or bytes to fetch meanwhile: where from, after `right` starts, and how many
    a step. Each output is summed in one fixed order, whatever the other rows are.
    """

    @intrinsic
    def tile(
        typing_context: Any,
        left: Any,
        right: Any,
        row_scales: Any,
        column_scales: Any,
        addend: Any,
        out: Any,
        ahead: Any,
    ) -> Any:
        kind = _WORDS if left.dtype == types.int16 else _FLOATS

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            operands: list[Any] = [
                None if array == types.none else _Operand(context, builder, array, value)
                for array, value in zip(signature.args, arguments[:-1], strict=False)
            ]
            left, right, row_scales, column_scales, addend, out = operands
            fetch = None if ahead == types.none else cgutils.unpack_tuple(builder, arguments[-1])
            for rows in range(1, most_rows + 1):
                with builder.if_then(builder.icmp_signed("==", out.shape[0], _INDEX(rows))):
                    cells = [(r, c) for r in range(rows) for c in range(0, width, LANES)]
                    sums = _emit_sums(builder, left, right, fetch, kind, cells)
                    for row, column in cells if row_scales else ():
                        scale = _splat(builder, row_scales.load(0, row, ir.FloatType()))
                        scale = builder.fmul(scale, column_scales.load(0, column, _FLOATS))
                        sums[row, column] = builder.fmul(sums[row, column], scale)
                    _emit_stores(builder, sums, addend, out)

        return types.none(left, right, row_scales, column_scales, addend, out, ahead), emit

    return tile
