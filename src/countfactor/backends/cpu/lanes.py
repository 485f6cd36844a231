"""A vector register that records the arithmetic done on it as LLVM instructions.

Running a plain NumPy formula on `Lanes` therefore compiles it to SIMD code for this processor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from countfactor.backends.cpu.compilation import HAS_AVX512

REGISTER_BYTES = 64 if HAS_AVX512 else 32
_INT32 = ir.IntType(32)
# Fused multiply-adds only: reordering would break the exact steps in exp and log.
_FLAGS = ("contract",)


def lane_count(dtype: Any) -> int:
    return REGISTER_BYTES // np.dtype(dtype).itemsize


def element_type(dtype: Any) -> ir.Type:
    return ir.FloatType() if np.dtype(dtype) == np.float32 else ir.DoubleType()


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
    return builder.shuffle_vector(a, b, mask)


def _arithmetic(instruction: str, *, swapped: bool = False) -> Callable[..., Any]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        a, b = self._with(other)
        emit = getattr(self.builder, instruction)
        return self.wrap(emit(b, a, flags=_FLAGS) if swapped else emit(a, b, flags=_FLAGS))

    return apply


def _comparison(operator: str) -> Callable[..., Any]:
    def apply(self: "Lanes", other: Any) -> "Mask":
        bits = self.builder.fcmp_ordered(operator, *self._with(other))
        return Mask(self._repeated(bits.type.count), bits)

    return apply


class Lanes:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.count: int = value.type.count
        self.dtype = np.dtype("f4" if value.type.element == ir.FloatType() else "f8")

    @classmethod
    def constant(cls, builder: ir.IRBuilder, dtype: Any, numbers: Sequence[float]) -> Self:
        kind = ir.VectorType(element_type(dtype), len(numbers))
        return cls(builder, ir.Constant(kind, [float(number) for number in numbers]))

    @classmethod
    def broadcast(cls, builder: ir.IRBuilder, scalar: ir.Value, count: int) -> Self:
        empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
        first = builder.insert_element(empty, scalar, _INT32(0))
        return cls(builder, shuffle(builder, first, empty, [0] * count))

    def wrap(self, value: ir.Value) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any) -> "Lanes":
        """A Python number takes this precision, rather than promoting it."""
        if isinstance(other, Lanes):
            return other._repeated(self.count)
        return Lanes.constant(self.builder, self.dtype, [other] * self.count)

    def _repeated(self, count: int) -> "Lanes":
        """A number held in one register is broadcast when it meets several."""
        return joined([self] * max(1, count // self.count))

    def _with(self, other: Any) -> tuple[ir.Value, ir.Value]:
        other = self.like(other)
        return self._repeated(other.count).value, other.value

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __lt__, __le__, __gt__, __ge__ = (_comparison(sign) for sign in ("<", "<=", ">", ">="))

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __pow__(self, power: int) -> "Lanes":
        return self if power == 1 else self * self ** (power - 1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Any:
        return getattr(Lanes, ufunc.__name__)(*(self.like(value) for value in inputs))

    add, subtract, multiply, divide = __add__, __sub__, __mul__, __truediv__

    def maximum(self, other: Any) -> "Lanes":
        return (self < other).choose(other, self)

    def minimum(self, other: Any) -> "Lanes":
        return (self > other).choose(other, self)

    def sqrt(self) -> "Lanes":
        return self._intrinsic("sqrt")

    def absolute(self) -> "Lanes":
        return self._intrinsic("fabs")

    def exp(self) -> "Lanes":
        """Saturates at the ends of the normal range instead of reaching 0 or infinity."""
        power, excess = self._split_exp()
        return power * excess + power

    def expm1(self) -> "Lanes":
        power, excess = self._split_exp()
        return power * excess + (power - 1)

    def log(self) -> "Lanes":
        """For positive normal numbers: x = 2ⁿm with m near 1, and log m = 2 atanh((m-1)/(m+1))."""
        builder, mantissa = self.builder, np.finfo(self.dtype).nmant
        offset = builder.sub(self._bits(), self.like(math.sqrt(0.5))._bits())
        places = ir.Constant(offset.type, [mantissa] * self.count)
        exponent = builder.ashr(offset, places)
        near_one = self._from_bits(builder.sub(self._bits(), builder.shl(exponent, places)))
        narrow = builder.trunc(exponent, ir.VectorType(_INT32, self.count))
        n = self.wrap(builder.sitofp(narrow, self.value.type))
        ratio = (near_one - 1) / (near_one + 1)
        series = [2 / (2 * k + 1) for k in range(5 if self.dtype == np.float32 else 10)]
        return n * math.log(2) + ratio * (ratio * ratio)._polynomial(series)

    def log1p(self) -> "Lanes":
        rounded = 1 + self
        return rounded.log() + (self - (rounded - 1)) / rounded

    def widened(self) -> "Lanes":
        """The same lanes in float64."""
        return self.wrap(self.builder.fpext(self.value, ir.VectorType(ir.DoubleType(), self.count)))

    def total(self) -> ir.Value:
        """The scalar sum of the lanes."""
        if self.count == 1:
            return self.builder.extract_element(self.value, _INT32(0))
        low, high = self.parts(self.count // 2)
        return (low + high).total()

    def parts(self, count: int) -> list["Lanes"]:
        """Undo `joined`, into vectors of `count` lanes."""
        return [self.pick(self, range(at, at + count)) for at in range(0, self.count, count)]

    def pick(self, other: "Lanes", order: Sequence[int]) -> "Lanes":
        """Lanes chosen from these followed by those of `other`."""
        return self.wrap(shuffle(self.builder, self.value, other.value, order))

    def _split_exp(self) -> tuple["Lanes", "Lanes"]:
        """2ⁿ and exp(r) - 1, where x = n log 2 + r and r is small."""
        info = np.finfo(self.dtype)
        limit = (info.maxexp - 2) * math.log(2)
        x = self.maximum(-limit).minimum(limit)
        # Adding this leaves n, with the exponent's bias, in the lowest bits.
        rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1
        shifted = x * (1 / math.log(2)) + rounder
        n, bits = shifted - rounder, shifted._bits()
        places = ir.Constant(bits.type, [info.nmant] * self.count)
        # log 2 in two parts, the first so short that its product with n is exact.
        r = (x - n * (355 / 512)) - n * -2.1219444005469058277e-4
        series = [1 / math.factorial(k) for k in range(2, 8 if self.dtype == np.float32 else 14)]
        return self._from_bits(self.builder.shl(bits, places)), r + r * r * r._polynomial(series)

    def _polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        result = self.like(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            result = result * self + coefficient
        return result

    def _bits(self) -> ir.Value:
        integers = ir.VectorType(ir.IntType(8 * self.dtype.itemsize), self.count)
        return self.builder.bitcast(self.value, integers)

    def _from_bits(self, bits: ir.Value) -> "Lanes":
        return self.wrap(self.builder.bitcast(bits, self.value.type))

    def _intrinsic(self, name: str) -> "Lanes":
        kind = self.value.type
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(kind, [kind]),
            f"llvm.{name}.v{self.count}f{8 * self.dtype.itemsize}",
        )
        return self.wrap(self.builder.call(function, [self.value]))


class Mask:
    """The result of comparing lanes."""

    def __init__(self, compared: Lanes, bits: ir.Value) -> None:
        self.compared, self.bits = compared, bits

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.compared, self.compared.builder.and_(self.bits, other.bits))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.compared, self.compared.builder.or_(self.bits, other.bits))

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its values; use np.where.")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.choose(*args[1:]) if function is np.where else NotImplemented

    def choose(self, yes: Any, no: Any) -> Lanes:
        lanes = self.compared
        chosen = lanes.builder.select(self.bits, lanes.like(yes).value, lanes.like(no).value)
        return lanes.wrap(chosen)


def joined(parts: Sequence[Lanes]) -> Lanes:
    """A power of two of vectors, end to end."""
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return low.pick(high, range(2 * low.count))


def totals(vectors: Sequence[Lanes]) -> Lanes:
    """One register whose lane i is the sum of `vectors[i]`; as many vectors as lanes."""
    count, width = vectors[0].count, 1
    # Most of the shuffles stay within 16 bytes, where they are cheapest.
    strip = 16 // vectors[0].dtype.itemsize
    while len(vectors) > 1:
        span, unit = (strip, 1) if width < strip else (count, strip)
        low = [
            side + base + start + offset
            for base in range(0, count, span)
            for side in (0, count)
            for start in range(0, span, 2 * unit)
            for offset in range(unit)
        ]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.pick(b, low) + a.pick(b, [at + unit for at in low]) for a, b in pairs]
        width *= 2
    return vectors[0]
