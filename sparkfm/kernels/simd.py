"""Vectors of a fixed width as Numba values, which LLVM allocates to registers.

Numba cannot keep a sum of rows in registers when the width is known only at run time, which makes such
loops several times slower. Here the width is part of the type. A kernel takes `get_lanes(width)` as an
argument, is compiled once for each width, and writes `total += row * dot(x, row)`.

Rows are float32, C-contiguous, and a multiple of `LANES` wide. Nothing checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Callers pass no typing context, whatever the signatures say.
LANES = 8
MAX_RANK = 1024  # A row is compiled into one value, so compilation time grows with its width.
_FLAGS = ("reassoc", "contract", "nsz")
_INDEX = ir.IntType(32)
_FLOAT32_CHUNK = ir.VectorType(ir.FloatType(), LANES)
_FLOAT64_CHUNK = ir.VectorType(ir.DoubleType(), LANES)


def pad_width(width: int) -> int:
    return -(-width // LANES) * LANES


def allocate_aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros aligned to a cache line. With NumPy's alignment, half of all loads would span two."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


def get_lanes(width: int) -> tuple[int, ...]:
    """Return a tuple whose Numba type encodes `width`."""
    return (0,) * (width // LANES)


class Vector(types.Type):
    def __init__(self, chunks: int, scalar: Any) -> None:
        self.chunks, self.scalar = chunks, scalar
        super().__init__(f"Vector({chunks}, {scalar})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        chunk = _FLOAT32_CHUNK if vector.scalar == types.float32 else _FLOAT64_CHUNK
        super().__init__(manager, vector, ir.ArrayType(chunk, vector.chunks))


def _split_chunks(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, chunk) for chunk in range(value.type.count)]


def _shuffle_chunk(builder: Any, chunk: Any, order: Any) -> Any:
    return builder.shuffle_vector(chunk, chunk, ir.Constant(ir.VectorType(_INDEX, len(order)), list(order)))


def _get_row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a pointer to row `args[1]` of the matrix `args[0]`."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(matrix.data, [builder.mul(row, builder.extract_value(matrix.shape, 1))])
    return builder.bitcast(start, _FLOAT32_CHUNK.as_pointer())


def _is_float32_matrix(matrix: Any) -> bool:
    return matrix.dtype == types.float32 and matrix.ndim == 2 and matrix.layout == "C"


@intrinsic
def load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Load the first `LANES * len(lanes)` values of `matrix[row]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = _get_row_address(context, builder, signature, args)
        chunks = [builder.load(builder.gep(start, [_INDEX(i)]), align=4) for i in range(len(lanes))]
        return cgutils.pack_array(builder, chunks)

    return (
        (Vector(len(lanes), types.float32)(matrix, row, lanes), generate_code) if _is_float32_matrix(matrix) else None
    )


@intrinsic
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """`matrix[row] = vector`, rounded to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = _get_row_address(context, builder, signature, args)
        for i, chunk in enumerate(_split_chunks(builder, args[2])):
            rounded = chunk if chunk.type == _FLOAT32_CHUNK else builder.fptrunc(chunk, _FLOAT32_CHUNK)
            builder.store(rounded, builder.gep(start, [_INDEX(i)]), align=4)
        return context.get_dummy_value()

    return (types.none(matrix, row, vector), generate_code) if _is_float32_matrix(matrix) else None


def _create_prefetch(tail: int) -> Any:
    @intrinsic
    def prefetch_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = builder.bitcast(_get_row_address(context, builder, signature, args), cgutils.voidptr_t)
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
            function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0i8")
            size = 4 * (LANES * len(lanes) + tail)
            for offset in [*range(0, size, 64), *([size - 1] if tail else [])]:
                builder.call(function, [builder.gep(start, [_INDEX(offset)]), _INDEX(0), _INDEX(3), _INDEX(1)])
            return context.get_dummy_value()

        return types.none(matrix, row, lanes), generate_code

    return prefetch_row


#: Prefetch `matrix[row]` into the cache.
prefetch = _create_prefetch(0)
#: The same for a row with up to four more values after its lanes, which may end on another cache line.
prefetch_with_tail = _create_prefetch(4)


@intrinsic
def widen_vector(_: Any, vector: Any) -> Any:
    """Convert a float32 vector to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, [builder.fpext(part, _FLOAT64_CHUNK) for part in _split_chunks(builder, args[0])]
        )

    return Vector(vector.chunks, types.float64)(vector), generate_code


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the elements of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        partial_sums, *others = _split_chunks(builder, args[0])
        for chunk in others:
            partial_sums = builder.fadd(partial_sums, chunk, flags=_FLAGS)
        for half in (4, 2, 1):
            low, high = (_shuffle_chunk(builder, partial_sums, range(start, start + half)) for start in (0, half))
            partial_sums = builder.fadd(low, high, flags=_FLAGS)
        return builder.extract_element(partial_sums, _INDEX(0))

    return vector.scalar(vector), generate_code


def _create_elementwise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Create an intrinsic for a vector as left operand, and a vector of the same type or a scalar as right operand."""

    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            chunks = _split_chunks(builder, args[0])
            if isinstance(right, Vector):
                others = _split_chunks(builder, args[1])
            else:
                number = context.cast(builder, args[1], right, left.scalar)
                first = builder.insert_element(ir.Constant(chunks[0].type, ir.Undefined), number, _INDEX(0))
                others = [_shuffle_chunk(builder, first, [0] * LANES)] * left.chunks
            pairs = zip(chunks, others, strict=True)
            return cgutils.pack_array(builder, [instruction(builder, *pair) for pair in pairs])

        is_supported = right == left or isinstance(right, types.Number)
        return (left(left, right), generate_code) if is_supported else None

    return apply_operation


def _register_operator(name: str, instruction: str, flags: tuple[str, ...] = _FLAGS) -> None:
    """Implement `operator.<name>` and its in-place form for vectors with the LLVM `instruction`."""
    operation = _create_elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=flags))

    @overload(getattr(operator, name))
    @overload(getattr(operator, f"i{name}"))
    def select_overload(left, right):  # type: ignore[no-untyped-def]  # Numba requires the lambda's exact signature.
        return (lambda left, right: operation(left, right)) if isinstance(left, Vector) else None


maximum = _create_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
_register_operator("add", "fadd")
_register_operator("sub", "fsub")
_register_operator("mul", "fmul")
_register_operator("truediv", "fdiv", flags=())
