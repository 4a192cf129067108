"""LLVM vectors with Python's operators, for Numba intrinsics. Their methods run only while compiling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function, unpack_tuple
from numba.core.registry import cpu_target

BYTE = ir.IntType(8)
WORD = ir.IntType(64)
DOUBLE = ir.DoubleType()
_INT = ir.IntType(32)

# What Numba compiles for, by which it also keys its disk cache.
_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = set(_FEATURE_LIST.split(","))

#: The 64-bit items in a row. Where a register holds fewer, LLVM uses several.
LANES = 8 if "+avx512f" in _FEATURES else 4
#: Without this, `Vector.fused_multiply_add` is very slow.
CAN_FUSE = not _TRIPLE.startswith("x86") or "+fma" in _FEATURES
#: Without this, `Vector.translate` does not compile.
CAN_TRANSLATE = {"+avx512f", "+avx512vbmi"} <= _FEATURES

_ROW, _ORDER = ir.VectorType(WORD, LANES), ir.VectorType(_INT, LANES)


def _intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


@dataclass(frozen=True)
class Vector:
    """Integers are unsigned and wrap."""

    builder: Any
    value: Any

    def __neg__(self) -> "Vector":
        return self._with(self.builder.fneg(self.value)) if self._is_float else self * -1

    def __add__(self, other: "_Operand") -> "Vector":
        return self._apply("fadd" if self._is_float else "add", other)

    def __sub__(self, other: "_Operand") -> "Vector":
        return self._apply("fsub" if self._is_float else "sub", other)

    def __mul__(self, other: "_Operand") -> "Vector":
        return self._apply("fmul" if self._is_float else "mul", other)

    def __and__(self, other: "_Operand") -> "Vector":
        return self._apply("and_", other)

    def __or__(self, other: "_Operand") -> "Vector":
        return self._apply("or_", other)

    def __lshift__(self, other: "_Operand") -> "Vector":
        return self._apply("shl", other)

    def __rshift__(self, other: "_Operand") -> "Vector":
        return self._apply("lshr", other)

    def mask_below(self, other: "Vector") -> "Vector":
        """All ones where this is less than `other`, and zero elsewhere."""
        less = self.builder.icmp_unsigned("<", self.value, other.value)
        return self._with(self.builder.sext(less, self.value.type))

    def multiply_add(self, factor: "_Operand", addend: "_Operand") -> "Vector":
        """The product may be rounded before it is added."""
        return self._call(f"fmuladd.v{self.value.type.count}f64", factor, addend)

    def fused_multiply_add(self, factor: "_Operand", addend: "_Operand") -> "Vector":
        return self._call(f"fma.v{self.value.type.count}f64", factor, addend)

    def translate(self, table: bytes) -> "Vector":
        """As `bytes.translate`, on one row of bytes. An instruction picks from 128 by the low seven bits."""
        parts = [self._with(self.value.type(list(table[at : at + 64]))) for at in range(0, 256, 64)]
        low, high = (parts[i]._call("x86.avx512.vpermi2var.qi.512", self, parts[i + 1]) for i in (0, 2))
        is_low = self.builder.icmp_unsigned("<", self.value, self._operand(128))
        return self._with(self.builder.select(is_low, low.value, high.value))

    def cast(self, instruction: str, element: Any) -> "Vector":
        kind = ir.VectorType(element, self.value.type.count)
        return self._with(getattr(self.builder, instruction)(self.value, kind))

    def view(self, element: Any) -> "Vector":
        """The same bits, as elements of another type."""
        old, new = (64 if each == DOUBLE else each.width for each in (self.value.type.element, element))
        kind = ir.VectorType(element, self.value.type.count * old // new)
        return self._with(self.builder.bitcast(self.value, kind))

    @property
    def _is_float(self) -> bool:
        return isinstance(self.value.type.element, ir.DoubleType)

    def _operand(self, other: "_Operand") -> Any:
        if isinstance(other, Vector):
            return other.value
        return ir.Constant(self.value.type, [other] * self.value.type.count)

    def _apply(self, instruction: str, other: "_Operand") -> "Vector":
        return self._with(getattr(self.builder, instruction)(self.value, self._operand(other)))

    def _call(self, name: str, *others: "_Operand") -> "Vector":
        operands = self.value, *map(self._operand, others)
        return self._with(_intrinsic(self.builder, name, self.value.type, *operands))

    def _with(self, value: Any) -> "Vector":
        return replace(self, value=value)


_Operand = Vector | int | float


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Each pass interleaves a square's upper half with its lower half."""
    half = LANES // 2
    orders = [_ORDER([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders
        ]
    return rows


class Rows:
    """A contiguous array of 64-bit items, as rows of `LANES` that are counted from the row `first`."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, first: Any) -> None:
        self._builder = builder
        self._element = context.get_data_type(kind.dtype)
        self._array = context.make_array(kind)(context, builder, array)
        self._data = builder.gep(self._array.data, [builder.mul(first, WORD(LANES))])

    def load(self, row: int, count: int = 1) -> Vector:
        pointer = self._pointer(row, ir.VectorType(self._element, count * LANES))
        return Vector(self._builder, self._builder.load(pointer, align=8))

    def store(self, row: int, vector: Vector) -> None:
        self._builder.store(vector.value, self._pointer(row, vector.value.type), align=8)

    def load_columns(self, first: int, padding: int) -> list[Vector]:
        """`LANES` columns of a matrix of words, from the top of each. Those that it lacks are `padding`."""
        name, rest = f"masked.load.v{LANES}i64.p0", (_INT(8), self._present(first), _ROW([padding] * LANES))
        rows = [_intrinsic(self._builder, name, _ROW, pointer, *rest) for pointer in self._tile(first)]
        return [Vector(self._builder, column) for column in _transposed(self._builder, rows)]

    def store_columns(self, first: int, columns: Sequence[Vector]) -> None:
        """The reverse of `load_columns`."""
        name, rest = f"masked.store.v{LANES}i64.p0", (_INT(8), self._present(first))
        rows = _transposed(self._builder, [column.value for column in columns])
        for row, pointer in zip(rows, self._tile(first), strict=True):
            _intrinsic(self._builder, name, ir.VoidType(), row, pointer, *rest)

    def _tile(self, column: int) -> Iterator[Any]:
        """Where that column is in each of `LANES` rows. The last row stands in for any that are missing."""
        builder = self._builder
        height, width = unpack_tuple(builder, self._array.shape)
        for lane in range(LANES):
            row = _intrinsic(builder, "smin.i64", WORD, WORD(lane), builder.sub(height, WORD(1)))
            pointer = builder.gep(self._data, [builder.add(builder.mul(row, width), WORD(column))])
            yield builder.bitcast(pointer, _ROW.as_pointer())

    def _present(self, first: int) -> Any:
        builder = self._builder
        width = builder.insert_element(_ROW(None), builder.extract_value(self._array.shape, 1), _INT(0))
        widths = builder.shuffle_vector(width, width, _ORDER(None))
        return builder.icmp_signed("<", _ROW(list(range(first, first + LANES))), widths)

    def _pointer(self, row: int, kind: Any) -> Any:
        pointer = self._builder.gep(self._data, [WORD(row * LANES)])
        return self._builder.bitcast(pointer, kind.as_pointer())
