"""LLVM vectors with Python's operators, for Numba intrinsics. Their methods run only while compiling."""

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.core.registry import cpu_target

BYTE = ir.IntType(8)
WORD = ir.IntType(64)
DOUBLE = ir.DoubleType()

# What Numba compiles for, by which it also keys its disk cache.
_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = set(_FEATURE_LIST.split(","))

#: The 64-bit items in a row. Where a register holds fewer, LLVM uses several.
LANES = 8 if "+avx512f" in _FEATURES else 4
#: Without this, `Vector.fused_multiply_add` is very slow.
CAN_FUSE = not _TRIPLE.startswith("x86") or "+fma" in _FEATURES
#: Without this, `Vector.translate` does not compile.
CAN_TRANSLATE = {"+avx512f", "+avx512vbmi"} <= _FEATURES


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

    def transpose(self, rows: int) -> "Vector":
        """The items by columns, when they lie in this many rows."""
        count = self.value.type.count
        order = [at for column in range(count // rows) for at in range(column, count, count // rows)]
        indices = ir.VectorType(ir.IntType(32), count)(order)
        return self._with(self.builder.shuffle_vector(self.value, self.value, indices))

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
        kind = self.value.type
        signature = ir.FunctionType(kind, [kind] * (1 + len(others)))
        function = get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self._with(self.builder.call(function, [self.value, *map(self._operand, others)]))

    def _with(self, value: Any) -> "Vector":
        return replace(self, value=value)


_Operand = Vector | int | float


class Rows:
    """A contiguous array of 64-bit items, as rows of `LANES` that are counted from the row `first`."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, first: Any) -> None:
        self._builder = builder
        self._element = context.get_data_type(kind.dtype)
        data = context.make_array(kind)(context, builder, array).data
        self._data = builder.gep(data, [builder.mul(first, WORD(LANES))])

    def load(self, row: int, count: int = 1) -> Vector:
        pointer = self._pointer(row, ir.VectorType(self._element, count * LANES))
        return Vector(self._builder, self._builder.load(pointer, align=8))

    def store(self, row: int, vector: Vector) -> None:
        self._builder.store(vector.value, self._pointer(row, vector.value.type), align=8)

    def _pointer(self, row: int, kind: Any) -> Any:
        pointer = self._builder.gep(self._data, [WORD(row * LANES)])
        return self._builder.bitcast(pointer, kind.as_pointer())
