"""Explicit vectors for numba loops.

A `Lanes` value is four vector registers side by side. A loop that holds one is vectorised and register-blocked by
construction: nothing depends on what LLVM's loop vectoriser can prove, and four sums hide each other's latency.
"""

from collections.abc import Callable
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

from torchsan.ops.fused.expression import Program

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic

TARGET = cpu_target.target_context.codegen().magic_tuple()  # triple, CPU name, features
_REGISTERS = 4
_REGISTER_BYTES = 64 if "+avx512f" in TARGET[2] else 32 if "+avx" in TARGET[2] else 16
_INT = ir.IntType(32)


def lane_count(dtype: torch.dtype) -> int:
    return _REGISTERS * register_width(dtype)


def register_width(dtype: torch.dtype) -> int:
    return _REGISTER_BYTES // dtype.itemsize


def element_type(dtype: torch.dtype) -> Any:
    return numba.float64 if dtype == torch.float64 else numba.float32


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of a fixed number of floats that are held in SIMD registers and computed on together."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    """Gives numba the LLVM type of `Lanes`: an array of vectors, one for each register."""

    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_register_type(lanes.element), _REGISTERS))


def _register_type(element: Any) -> Any:
    return ir.VectorType(
        ir.DoubleType() if element.bitwidth == 64 else ir.FloatType(), _REGISTER_BYTES * 8 // element.bitwidth
    )


class _Emitter:
    """Writes the instructions for one register."""

    def __init__(self, builder: Any, element: Any) -> None:
        self.builder = builder
        self.type = _register_type(element)
        self.bits = element.bitwidth
        self.integers = ir.VectorType(ir.IntType(self.bits), self.type.count)
        self.mantissa, self.bias = (52, 1023) if self.bits == 64 else (23, 127)

    def constant(self, number: float) -> Any:
        return ir.Constant(self.type, [number] * self.type.count)

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(ir.Constant(self.type, ir.Undefined), scalar, _INT(0))
        return self.shuffle(first, first, [0] * self.type.count)

    def shuffle(self, a: Any, b: Any, places: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(places)), places))

    def read(self, pointer: Any, index: Any, register: int = 0) -> Any:
        return self.builder.load(self._address(pointer, index, register), align=self.bits // 8)

    def write(self, value: Any, pointer: Any, index: Any, register: int = 0) -> None:
        self.builder.store(value, self._address(pointer, index, register), align=self.bits // 8)

    def _address(self, pointer: Any, index: Any, register: int) -> Any:
        start = self.builder.gep(self.builder.gep(pointer, [index]), [_INT(register * self.type.count)])
        return self.builder.bitcast(start, self.type.as_pointer())

    def split(self, lanes: Any) -> list[Any]:
        return [self.builder.extract_value(lanes, k) for k in range(_REGISTERS)]

    def join(self, registers: list[Any]) -> Any:
        return cgutils.pack_array(self.builder, registers)

    def as_mask(self, value: Any) -> Any:
        return self.builder.fcmp_unordered("!=", value, self.constant(0)) if value.type == self.type else value

    def as_float(self, value: Any) -> Any:
        return value if value.type == self.type else self.builder.select(value, self.constant(1), self.constant(0))

    def call(self, name: str, *operands: Any) -> Any:
        signature = ir.FunctionType(self.type, [self.type] * len(operands))
        name = f"llvm.{name}.v{self.type.count}f{self.bits}"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), operands)

    def run(self, program: Program, inputs: list[list[Any]], scalars: Any, row: Any) -> list[Any]:
        """Each step for all registers before the next step, so that independent instructions stand together."""
        values: list[list[Any]] = []
        for op, places, number in program.steps:
            if op == "input":
                values.append(inputs[int(number)])
            elif op in ("scalar", "term"):
                table = scalars if op == "scalar" else self.builder.gep(scalars, [row])
                scalar = self.builder.load(self.builder.gep(table, [_INT(int(number))]))
                values.append([self.splat(scalar)] * _REGISTERS)
            elif op == "constant":
                values.append([self.constant(float(number))] * _REGISTERS)
            else:
                values.append([self._operate(op, [values[place][k] for place in places]) for k in range(_REGISTERS)])
        return [self.join([self.as_float(value) for value in values[place]]) for place in program.results]

    def _operate(self, op: str, operands: list[Any]) -> Any:
        # No fast-math flags: NaN and infinity behave, and backward recomputes bit for bit what forward saw.
        builder = self.builder
        if op in ("and", "or"):
            return getattr(builder, f"{op}_")(*map(self.as_mask, operands))
        if op == "where":
            return builder.select(self.as_mask(operands[0]), *map(self.as_float, operands[1:]))
        if op in ("sin_where", "cos_where"):
            return self._call_where(op[:3], self.as_mask(operands[0]), *map(self.as_float, operands[1:]))
        if op == "ne" and operands[0].type != self.type and operands[1] == self.constant(0):
            return operands[0]
        floats = [self.as_float(operand) for operand in operands]
        if op in ("add", "sub", "mul", "div", "rem", "neg"):
            return getattr(builder, f"f{op}")(*floats)
        if op in ("lt", "le", "eq"):
            return builder.fcmp_ordered({"lt": "<", "le": "<=", "eq": "=="}[op], *floats)
        if op == "ne":
            return builder.fcmp_unordered("!=", *floats)
        if op in ("low_bits_as_exponent", "exponent", "mantissa"):
            return self._on_bits(op, floats[0])
        return self.call(op, *floats)

    def _on_bits(self, op: str, value: Any) -> Any:
        """The power of two whose exponent field is the low bits of a number; the two parts of a positive normal one."""
        builder = self.builder

        def bits(vector: Any) -> Any:
            return builder.bitcast(vector, self.integers)

        def integer(number: int) -> Any:
            return ir.Constant(self.integers, [number] * self.type.count)

        # The low bits of 2**mantissa + k are the integer k.
        carrier, shift = 2.0**self.mantissa, integer(self.mantissa)
        if op == "low_bits_as_exponent":
            return builder.bitcast(builder.shl(bits(value), shift), self.type)
        if op == "mantissa":
            fraction = builder.and_(bits(value), integer(2**self.mantissa - 1))
            return builder.bitcast(builder.or_(fraction, bits(self.constant(1))), self.type)
        carried = builder.or_(builder.lshr(bits(value), shift), bits(self.constant(carrier)))
        return builder.fsub(builder.bitcast(carried, self.type), self.constant(carrier + self.bias))

    def _call_where(self, name: str, mask: Any, operand: Any, usual: Any) -> Any:
        """The C library's function in the rare lanes where `mask` holds, and `usual` in the rest."""
        builder = self.builder
        before, packed = builder.block, ir.IntType(self.type.count)
        with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(mask, packed), packed(0)), likely=False):
            mended, inside = builder.select(mask, self.call(name, operand), usual), builder.block
        result = builder.phi(self.type)
        result.add_incoming(usual, before)
        result.add_incoming(mended, inside)
        return result


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _Emitter(builder, pointer.dtype)
        return emitter.join([emitter.read(args[0], args[1], k) for k in range(_REGISTERS)])

    return Lanes(pointer.dtype)(pointer, types.intp), emit


@intrinsic
def store(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(builder, pointer.dtype)
        for k, register in enumerate(emitter.split(args[2])):
            emitter.write(register, args[0], args[1], k)

    return types.void(pointer, types.intp, lanes), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _Emitter(builder, scalar)
        return emitter.join([emitter.splat(args[0])] * _REGISTERS)

    return Lanes(scalar)(scalar), emit


@intrinsic
def keep(_: Any, lanes: Any, mask: Any) -> Any:
    """`lanes` where `mask` points at bits that are all ones, and zero where they are all zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _Emitter(builder, lanes.element)
        kept = []
        for k, register in enumerate(emitter.split(args[0])):
            both = register, emitter.read(args[1], _INT(0), k)
            bits = builder.and_(*[builder.bitcast(vector, emitter.integers) for vector in both])
            kept.append(builder.bitcast(bits, emitter.type))
        return emitter.join(kept)

    return lanes(lanes, mask), emit


@intrinsic
def copy_register(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """`target[at : at + WIDTH] = source[start : start + WIDTH]`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(builder, source.dtype)
        emitter.write(emitter.read(*args[2:]), *args[:2])

    return types.void(target, types.intp, source, types.intp), emit


@intrinsic
def add_register(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """`target[at : at + WIDTH] += source[start : start + WIDTH]`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(builder, source.dtype)
        emitter.write(builder.fadd(emitter.read(*args[:2]), emitter.read(*args[2:])), *args[:2])

    return types.void(target, types.intp, source, types.intp), emit


@intrinsic
def store_folded(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    """Store the sum of its registers: the cheap part of summing all lanes. `add_sums` does the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(builder, lanes.element)
        a, b, c, d = emitter.split(args[2])
        emitter.write(builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), *args[:2])

    return types.void(pointer, types.intp, lanes), emit


@intrinsic
def add_sums(_: Any, doubles: Any, at: Any, folded: Any, start: Any) -> Any:
    """Add the sum of each of WIDTH registers to one of WIDTH doubles. Together they need far fewer shuffles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _Emitter(builder, folded.dtype)
        width = emitter.type.count
        sums = [emitter.read(args[2], builder.add(args[3], args[3].type(k * width))) for k in range(width)]
        reach = 1
        while reach < width:  # lane i comes to hold a part of the sum of register i % (2 * reach)
            stay = [i + width * bool(i & reach) for i in range(width)]
            cross = [(i ^ reach) + width * bool(i & reach) for i in range(width)]
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [builder.fadd(emitter.shuffle(a, b, stay), emitter.shuffle(a, b, cross)) for a, b in pairs]
            reach *= 2
        wide = ir.VectorType(ir.DoubleType(), width)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), wide.as_pointer())
        total = sums[0] if emitter.bits == 64 else builder.fpext(sums[0], wide)
        builder.store(builder.fadd(builder.load(address, align=8), total), address, align=8)

    return types.void(doubles, types.intp, folded, types.intp), emit


def routine(program: Program) -> Any:
    """`program` as a function for loops: from the scalars, a weight's row of terms and a tuple of Lanes, to another."""

    def run(_: Any, scalars: Any, row: Any, inputs: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            emitter = _Emitter(builder, scalars.dtype)
            registers = [emitter.split(lanes) for lanes in cgutils.unpack_tuple(builder, args[2], len(inputs))]
            return context.make_tuple(builder, signature.return_type, emitter.run(program, registers, *args[:2]))

        return types.UniTuple(Lanes(scalars.dtype), len(program.results))(scalars, types.intp, inputs), emit

    return intrinsic(run)
