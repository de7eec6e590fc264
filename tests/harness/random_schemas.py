"""Seeded random schemas and values. An Avro value comes with the JSON that the manual promises for it."""

import base64
import math
import struct
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from random import Random
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

# Gives a value as fastavro takes it, and its JSON.
Maker = Callable[[], tuple[Any, Any]]
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def text(random: Random) -> str:
    return "".join(random.choices('ab "\\\n\0\x7fé€😀', k=random.choice([0, 1, 5, 200])))


def integer(random: Random, bits: int, signed: bool = True) -> int:
    least, most = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return random.choice([0, 1, least, most, random.randint(least, most), random.randint(0, 300)])


def real(random: Random, is_single: bool) -> float:
    """A single has few enough digits for its shortest text to be its exact value."""
    if is_single:
        return random.choice([*NOT_FINITE.values(), random.randint(-999, 999) / 8])
    return random.choice([*NOT_FINITE.values(), 0.1, struct.unpack("d", random.randbytes(7) + b"\x61")[0]])


class RandomAvro:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = Random(seed), count()
        self.schema, self.make = self.record(3)

    def any(self, depth: int) -> tuple[Any, Maker]:
        kinds = [self.leaf] * 3 + [self.record, self.array, self.map, self.union] * (depth > 0)
        return self.random.choice(kinds)(depth - 1)

    def record(self, depth: int) -> tuple[Any, Maker]:
        fields = {f"f{next(self.numbers)}": self.any(depth) for _ in range(self.random.randint(1, 6))}
        listed = [{"name": name, "type": schema} for name, (schema, _) in fields.items()]
        schema = {"type": "record", "name": f"r.R{next(self.numbers)}", "fields": listed}
        return schema, lambda: self._both({name: make() for name, (_, make) in fields.items()})

    def array(self, depth: int) -> tuple[Any, Maker]:
        schema, make = self.any(depth)

        def values() -> tuple[Any, Any]:
            pairs = [make() for _ in range(self.random.randint(0, 3))]
            return [value for value, _ in pairs], [shown for _, shown in pairs]

        return {"type": "array", "items": schema}, values

    def map(self, depth: int) -> tuple[Any, Maker]:
        schema, make = self.any(depth)
        return {"type": "map", "values": schema}, lambda: self._both({text(self.random): make() for _ in range(2)})

    def union(self, depth: int) -> tuple[Any, Maker]:
        leaves = self._leaves()
        branches = [leaves[name] for name in ("null", "boolean", "long", "double", "string")]
        branches = self.random.sample([*branches, self.record(depth), self.record(depth), self.array(depth)], 3)
        return [schema for schema, _ in branches], lambda: self.random.choice(branches)[1]()

    def leaf(self, _: int) -> tuple[Any, Maker]:
        return self.random.choice(list(self._leaves().values()))

    @staticmethod
    def _both(pairs: dict[str, tuple[Any, Any]]) -> tuple[Any, Any]:
        return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}

    def _leaves(self) -> dict[str, tuple[Any, Maker]]:
        random, name, scale = self.random, f"N{next(self.numbers)}", self.random.randint(0, 9)

        def shown(make: Callable[[], Any], show: Callable[[Any], Any] = lambda value: value) -> Maker:
            return lambda: (value := make(), show(value))

        def as_base64(value: bytes) -> str:
            return base64.b64encode(value).decode()

        def as_number(value: float) -> float | str:
            return next((name for name, own in NOT_FINITE.items() if str(own) == str(value)), value)

        def moment() -> datetime:
            return datetime(1900, 1, 1) + timedelta(microseconds=random.randrange(2**53))

        def logical(kind: str, name: str) -> dict[str, Any]:
            return {"type": kind, "logicalType": name}

        decimal = {"logicalType": "decimal", "precision": 60, "scale": scale}
        decimals = shown(lambda: Decimal(f"{integer(random, random.choice([8, 64, 190]))}e-{scale}"), "{:f}".format)
        return {
            "null": ("null", lambda: (None, None)),
            "boolean": ("boolean", shown(lambda: random.random() < 0.5)),
            "int": ("int", shown(lambda: integer(random, 32))),
            "long": ("long", shown(lambda: integer(random, 64))),
            "float": ("float", shown(lambda: real(random, True), as_number)),
            "double": ("double", shown(lambda: real(random, False), as_number)),
            "string": ("string", shown(lambda: text(random))),
            "bytes": ("bytes", shown(lambda: random.randbytes(random.randint(0, 9)), as_base64)),
            "fixed": ({"type": "fixed", "name": name, "size": 5}, shown(lambda: random.randbytes(5), as_base64)),
            "enum": ({"type": "enum", "name": name, "symbols": ["A", "B"]}, shown(lambda: random.choice("AB"))),
            "decimal": ({"type": "bytes", **decimal}, decimals),
            "fixed decimal": ({"type": "fixed", "name": name, "size": 26, **decimal}, decimals),
            "uuid": (logical("string", "uuid"), shown(lambda: uuid.UUID(bytes=random.randbytes(16)), str)),
            "date": (logical("int", "date"), shown(lambda: date.fromordinal(random.randint(1, 3_652_059)), str)),
            "time": (
                logical("long", "time-micros"),
                shown(lambda: moment().time(), lambda value: value.isoformat("microseconds")),
            ),
            "instant": (
                logical("long", "timestamp-micros"),
                shown(lambda: moment().replace(tzinfo=UTC), "{:%Y-%m-%dT%H:%M:%S.%fZ}".format),
            ),
            "local": (logical("long", "local-timestamp-micros"), shown(moment, "{:%Y-%m-%dT%H:%M:%S.%f}".format)),
        }


INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint", "sint", "fixed", "sfixed") for bits in (32, 64)]
KEYS = [*INTEGERS, "bool", "string"]
WELL_KNOWN = ["Timestamp", "Duration", "Struct", "Value", "Any", "FieldMask", "Empty", "Int64Value", "BytesValue"]


def random_proto(seed: int) -> str:
    """Its first message is `pSEED.M0`. Odd seeds are proto2."""
    random, is_old = Random(seed), seed % 2
    types = [*KEYS, "double", "float", "bytes", "Kind", *["M0", "M1", "M2"] * 2]
    types += [f"google.protobuf.{name}" for name in WELL_KNOWN]
    imports = ["timestamp", "duration", "struct", "any", "field_mask", "empty", "wrappers"]
    lines = [f'syntax = "proto{3 - is_old}"; package p{seed}; enum Kind {{ NONE = 0; SOME = 5; LESS = -1; }}']
    lines += [f'import "google/protobuf/{name}.proto";' for name in imports]
    for message in range(3):
        numbers = iter(random.sample([*range(1, 30), 300, 5000, 536_870_911], 20))
        lines.append(f"message M{message} {{")
        for index in range(8):
            kind, name = random.choice(types), f"field_{index}_name"
            lines.append(
                random.choice(
                    [
                        f"{'optional' if is_old else ''} {kind} {name} = {next(numbers)};",
                        f"optional {kind} {name} = {next(numbers)};",
                        f"repeated {kind} {name} = {next(numbers)};",
                        f"map<{random.choice(KEYS)}, {kind}> {name} = {next(numbers)};",
                        f"oneof o{index} {{ {kind} {name} = {next(numbers)}; M1 other{index} = {5001 + index}; }}",
                        *[f"optional group G{index} = {6000 + index} {{ optional {kind} inner = 1; }}"] * is_old,
                    ]
                )
                if index % 2
                else f"{'optional' if is_old else ''} {kind} {name} = {7000 + index};"
            )
        lines.append("}")
    return "\n".join(lines)


def _scalar(random: Random, field: Any) -> Any:
    makers: dict[int, Callable[[], Any]] = {
        FieldDescriptor.CPPTYPE_INT32: lambda: integer(random, 32),
        FieldDescriptor.CPPTYPE_INT64: lambda: integer(random, 64),
        FieldDescriptor.CPPTYPE_UINT32: lambda: integer(random, 32, False),
        FieldDescriptor.CPPTYPE_UINT64: lambda: integer(random, 64, False),
        FieldDescriptor.CPPTYPE_DOUBLE: lambda: real(random, False),
        FieldDescriptor.CPPTYPE_FLOAT: lambda: real(random, True),
        FieldDescriptor.CPPTYPE_BOOL: lambda: random.random() < 0.5,
        FieldDescriptor.CPPTYPE_ENUM: lambda: random.choice([0, 5, -1]),
        FieldDescriptor.CPPTYPE_STRING: lambda: text(random),
    }
    return random.randbytes(4) if field.type == FieldDescriptor.TYPE_BYTES else makers[field.cpp_type]()


def fill(random: Random, message: Any, depth: int, packed: Callable[[], Any]) -> Any:
    """`packed` makes an empty message to go into an `Any`."""
    message.SetInParent()
    match message.DESCRIPTOR.name:
        case "Timestamp" | "Duration" as name:
            nanos = random.choice([1, 10**3, 10**6, 10**9]) * random.randint(0, 10**9)
            message.FromNanoseconds(-nanos if random.random() < 0.3 else nanos + (name == "Timestamp"))
        case "Struct":
            message.update({"a": [1.5, None, True, {"b": text(random)}, []], "": {}})
        case "Value":
            message.ClearField("kind")
            setattr(message, *random.choice([("null_value", 0), ("number_value", 0.5), ("string_value", "")]))
        case "FieldMask":
            message.paths[:] = random.sample(["a_b.c", "d"], random.randint(0, 2))
        case "Any":
            message.Pack(fill(random, packed(), depth - 1, packed))
        case _:
            for field in message.DESCRIPTOR.fields:
                if depth > 0 and random.random() < 0.7:
                    _fill_field(random, message, field, depth - 1, packed)
    return message


def _fill_field(random: Random, message: Any, field: Any, depth: int, packed: Callable[[], Any]) -> None:
    holder = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, value = field.message_type.fields
        for own in (_scalar(random, key) for _ in range(2)):
            if value.message_type:
                fill(random, holder[own], depth, packed)
            else:
                holder[own] = _scalar(random, value)
    elif field.is_repeated:
        for _ in range(random.randint(0, 3)):
            fill(random, holder.add(), depth, packed) if field.message_type else holder.append(_scalar(random, field))
    elif field.message_type:
        fill(random, holder, depth, packed)
    else:
        setattr(message, field.name, _scalar(random, field))
