"""Runs a module that keeps whole tiles, as the specifications of NV cooperative matrix 2 and tensor
addressing define it. No software driver has those, and all of such a module's code is uniform, so
one pass stands for a whole group. A matrix is an array, and so is an element in a function.

The module must have debug names, by which its arguments are found.
"""

import operator

import numpy as np

import ctilec

BASE = 1 << 40  # so that an address needs both of its words


def signed(x):
    return np.asarray(x).view(f"i{np.asarray(x).itemsize}")


def on_signed(function):
    return lambda *operands: function(*map(signed, operands))


ARITHMETIC = {
    **dict.fromkeys(("OpIAdd", "OpFAdd"), operator.add),
    **dict.fromkeys(("OpISub", "OpFSub"), operator.sub),
    **dict.fromkeys(("OpIMul", "OpFMul"), operator.mul),
    **dict.fromkeys(("OpIEqual", "OpFOrdEqual"), operator.eq),
    **dict.fromkeys(("OpULessThan", "OpFOrdLessThan"), operator.lt),
    **dict.fromkeys(("OpBitwiseAnd", "OpLogicalAnd"), operator.and_),
    **dict.fromkeys(("OpUConvert", "OpFConvert", "OpConvertUToPtr"), lambda x: x),
    "OpSConvert": signed,
    "OpConvertSToF": signed,
    **dict.fromkeys(("OpBitwiseOr", "OpLogicalOr"), operator.or_),
    "OpUDiv": operator.floordiv,
    "OpFDiv": operator.truediv,
    "OpShiftLeftLogical": operator.lshift,
    "OpShiftRightLogical": operator.rshift,
    "OpShiftRightArithmetic": on_signed(operator.rshift),
    "OpSDiv": on_signed(lambda x, y: np.trunc(x / y).astype(np.int64)),
    "OpSLessThan": on_signed(operator.lt),
    "OpSLessThanEqual": on_signed(operator.le),
    "OpSelect": np.where,
    "SMin": on_signed(np.minimum),
    "UMin": np.minimum,
    "NMax": np.fmax,
    "FAbs": np.abs,
    "Exp2": np.exp2,
}


class Machine:
    def __init__(self, module, arrays, scalars):
        """`arrays` are the tensors by name, with room around them; `scalars` the other members."""
        self.code = list(module.instructions())
        self.places = {result: at for at, (result, _, _) in enumerate(self.code) if result}
        self.values, self.memory, self.arguments = {}, {}, dict(scalars)
        self.unclamped_loads = 0
        for number, (name, array) in enumerate(arrays.items(), 1):
            storage = ctilec.storage(array)
            start = array.ctypes.data - storage.ctypes.data
            self.memory[number] = storage.ravel("K").view(np.uint8)
            self.arguments[name] = number * BASE + start
            for axis, (extent, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
                self.arguments[f"{name}.extent{axis}"] = extent
                self.arguments[f"{name}.stride{axis}"] = stride // array.itemsize
        self.members = [rest[2] for _, op, rest in self.code if op == "OpMemberName"]
        for result, op, rest in self.code:
            if op.startswith("OpConstant"):
                self.values[result] = self.constant(op, *rest)
            elif op == "OpEntryPoint":
                self.entry = rest[1]

    def definition(self, name):
        return self.code[self.places[name]][1:]

    def dtype(self, name):
        op, rest = self.definition(name)
        if op in ("OpTypeVector", "OpTypeCooperativeMatrixKHR"):
            return self.dtype(rest[0])
        if op == "OpTypeFloat":
            return ctilec.to_dtype("bf16" if rest[1:] else f"f{rest[0]}")
        sizes = {"OpTypeBool": "bool", "OpTypePointer": "u64"}
        return ctilec.to_dtype(sizes.get(op) or f"u{rest[0]}")

    def shape(self, name):
        return tuple(int(self.values[side]) for side in self.definition(name)[1][2:4])

    def constant(self, op, kind, text=None):
        if text is None:
            return np.bool_(op == "OpConstantTrue")
        number = (
            float.fromhex(text) if "0x" in text else float(text) if "float" in kind else int(text)
        )
        with np.errstate(over="ignore"):
            return np.array(number).astype(self.dtype(kind))

    def run(self, counts):
        for axis, count in enumerate(counts):
            self.arguments |= {f"grid.start{axis}": 0, f"grid.count{axis}": count}
        for self.group in range(int(np.prod(counts))):
            with np.errstate(all="ignore"):
                self.call(self.entry)

    def call(self, function, *arguments):
        at, arguments, labels = self.places[function] + 1, list(arguments), [None]
        while True:
            result, op, rest = self.code[at]
            at += 1
            if op in ("OpReturn", "OpReturnValue"):
                return self.values[rest[0]] if rest else None
            if op == "OpLabel":
                labels.append(result)
            elif op == "OpBranch":
                at = self.places[rest[0]]
            elif op == "OpBranchConditional":
                at = self.places[rest[1] if self.values[rest[0]] else rest[2]]
            elif op == "OpPhi":
                self.values[result] = self.values[rest[rest.index(labels[-2]) - 1]]
            elif op == "OpFunctionParameter":
                self.values[result] = arguments.pop(0)
            elif op not in ("OpSelectionMerge", "OpLoopMerge", "OpLine", "OpVariable"):
                self.values[result] = self.execute(op, rest)

    def execute(self, op, rest):
        if op == "OpExtInst":
            op, rest = rest[2], [rest[0], *rest[3:]]
        if op not in ARITHMETIC:
            return getattr(self, op.removeprefix("Op"))(*rest)
        value = ARITHMETIC[op](*(np.asarray(self.values[name]) for name in rest[1:]))
        return np.asarray(value).astype(self.dtype(rest[0]))

    # ---- Variables, arguments and vectors ----

    def Store(self, variable, value):
        self.values[variable] = self.values[value]

    def Load(self, kind, pointer):
        if "WorkGroupID" in pointer:
            return np.array([self.group, 0, 0], np.uint32)
        return self.values[pointer]

    def AccessChain(self, kind, base, *indices):
        if "PushConstant" not in kind:
            assert not any(self.values[index] for index in indices)
            return self.values[base]
        value = self.arguments[self.members[self.values[indices[0]]]]
        words = np.array([value], np.float32 if isinstance(value, float) else np.uint64)
        return words.view(np.uint32) if "v2" in kind else words.view(np.uint32)[0]

    def Bitcast(self, kind, value):
        bits = np.array(self.values[value]).view(self.dtype(kind))
        return bits[0] if bits.ndim == 1 else bits

    def CompositeExtract(self, kind, vector, index):
        return self.values[vector][int(index)]

    # ---- Matrices ----

    def CompositeConstruct(self, kind, value):
        return np.full(self.shape(kind), self.values[value])

    def CooperativeMatrixMulAddKHR(self, kind, a, b, c):
        a, b = (self.values[name].astype(np.float32) for name in (a, b))
        return a @ b + self.values[c]

    def CooperativeMatrixPerElementOpNV(self, kind, matrix, function, *others):
        rows, columns = np.indices(self.shape(kind), np.uint32)
        operands = [self.values[name] for name in (matrix, *others)]
        assert all(np.shape(operand) in ((), rows.shape) for operand in operands)
        return np.broadcast_to(self.call(function, rows, columns, *operands), rows.shape)

    # ---- Tensor addressing ----

    def CreateTensorLayoutNV(self, kind):
        return {"clamped": self.values[self.definition(kind)[1][1]] == 1, "clamp": 0}

    def changed(self, layout, **fields):
        numbers = {key: [int(self.values[name]) for name in names] for key, names in fields.items()}
        return self.values[layout] | numbers

    def TensorLayoutSetDimensionNV(self, kind, layout, *dimensions):
        return self.changed(layout, dimensions=dimensions)

    def TensorLayoutSetStrideNV(self, kind, layout, *strides):
        layout = self.changed(layout, strides=strides)
        assert layout["strides"][0] >= layout["strides"][1] * layout["dimensions"][1]
        return layout

    def TensorLayoutSetClampValueNV(self, kind, layout, value):
        return self.values[layout] | {"clamp": self.values[value]}

    def TensorLayoutSliceNV(self, kind, layout, *pairs):
        return self.changed(layout, offsets=pairs[::2], spans=pairs[1::2])

    def CreateTensorViewNV(self, kind):
        return [int(self.values[axis]) for axis in self.definition(kind)[1][2:]]

    def locate(self, dtype, pointer, layout, view):
        """The memory from the pointer on, each element's index there, and whether it is inside."""
        layout, address = self.values[layout], int(self.values[pointer])
        assert address % 16 == 0
        offsets = signed(np.array(layout["offsets"], np.uint32)).reshape(2, 1, 1)
        places = np.indices(layout["spans"]) + offsets
        inside = ((places >= 0) & (places < np.reshape(layout["dimensions"], (2, 1, 1)))).all(0)
        assert layout["clamped"] or inside.all()
        indices = np.tensordot(layout["strides"], places, 1)
        order = self.values[view] if view else (0, 1)
        memory = self.memory[address // BASE][address % BASE :].view(dtype)
        return memory, indices.transpose(order), inside.transpose(order)

    def CooperativeMatrixLoadTensorNV(self, kind, pointer, unused, layout, *operands):
        dtype = self.dtype(kind)
        memory, indices, inside = self.locate(dtype, pointer, layout, "".join(operands[3:]))
        clamp = np.array([self.values[layout]["clamp"]], np.uint32).view(dtype)[0]
        matrix = np.full(self.shape(kind), clamp)
        matrix[inside] = memory[indices[inside]]
        self.unclamped_loads += not self.values[layout]["clamped"]
        return matrix

    def CooperativeMatrixStoreTensorNV(self, pointer, matrix, layout, *operands):
        matrix = self.values[matrix]
        memory, indices, inside = self.locate(matrix.dtype, pointer, layout, "".join(operands[3:]))
        memory[indices[inside]] = matrix[inside]
