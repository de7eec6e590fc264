"""What each type becomes in JSON and back, beside fastavro and Python's protobuf; and values past the limits."""

import base64
import json
from http.client import HTTPConnection
from pathlib import Path
from random import Random

import google.type.date_pb2
import pytest
from google.protobuf.json_format import MessageToDict

from harness.chunks import chunked
from harness.kafka import Record
from harness.random_schemas import RandomAvro, fill, random_proto
from harness.registry import Protos, avro, prefix
from harness.util import MIB, free_port, port_open, wait_until

PROTO3 = 'syntax = "proto3";'


@pytest.fixture
def decode(kafka, topic, sidecar, registry):
    """Gives each value's JSON, or its defect."""

    def run(values, **schemas):
        kafka.produce(topic, [Record(value) for value in values])
        shown = (
            sidecar(start=False, schemas={"url": registry.url, **schemas}).cli("peek", "--json", "--since", 0).stdout
        )
        return [line.get("defect") or line["value"] for line in map(json.loads, shown.split("\n")[:-1])]

    return run


@pytest.fixture
def encode(kafka, sidecar, registry):
    """Gives the payloads that these bodies are published as with this schema, or the answers that refuse them."""
    port, idle = free_port(), kafka.create_topic()
    publish = {"listen": f"127.0.0.1:{port}", "schema": True}
    sidecar(kafka={"topics": [idle], "group": idle}, schemas={"url": registry.url}, publish=publish)
    wait_until(lambda: port_open(port), "publish.listen")

    def run(schema, bodies, kind=None):
        topic, answers = kafka.create_topic(), []
        start = prefix(registry.add(schema, kind, f"{topic}-value")) + b"\0" * (kind == "PROTOBUF")
        for body in bodies:
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("POST", f"/topics/{topic}", body if isinstance(body, bytes) else json.dumps(body))
            answer = connection.getresponse()
            answers.append(None if answer.status == 200 else f"{answer.status} {answer.read().decode().strip()}")
            connection.close()
        values = iter(kafka.read(topic))
        return [answer or next(values).value.removeprefix(start) for answer in answers]

    return run


def record(**fields):
    listed = [kind if isinstance(kind, dict) and "default" in kind else {"type": kind} for kind in fields.values()]
    return {"type": "record", "name": "R", "fields": [{"name": n, **f} for n, f in zip(fields, listed, strict=True)]}


def test_random_avro_agrees_with_fastavro_both_ways(decode, encode, registry, full):
    cases = [RandomAvro(seed) for seed in range(1000 if full else 30)]
    made = [(case.schema, registry.add(case.schema), [case.make() for _ in range(8)]) for case in cases]

    decoded = decode([prefix(id) + avro(schema, value) for schema, id, pairs in made for value, _ in pairs])
    assert decoded == [shown for _, _, pairs in made for _, shown in pairs]
    again = [prefix(id) + each for schema, id, pairs in made for each in encode(schema, [shown for _, shown in pairs])]
    assert decode(again)[len(decoded) :] == decoded
    # Only a union of a double and a string, or a padded decimal, may be written in another way.
    same = [prefix(id) + avro(schema, value) for schema, id, pairs in made for value, _ in pairs]
    assert sum(ours == theirs for ours, theirs in zip(again, same, strict=True)) > 0.7 * len(same)


def test_random_protobuf_agrees_with_the_official_library_both_ways(decode, encode, registry, tmp_path, full):
    texts = {seed: random_proto(seed) for seed in range(400 if full else 24)}
    protos, values, expected = Protos(tmp_path, {f"{seed}.proto": text for seed, text in texts.items()}), [], []

    def as_json(message):
        options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
        return MessageToDict(message, descriptor_pool=protos.pool, **options)

    for seed, text in texts.items():
        random, kind = Random(seed), protos[f"p{seed}.M0"]
        packed = protos[f"p{seed}.M2" if seed % 3 else "google.protobuf.Duration"]
        messages = [fill(random, kind(), 3, packed) for _ in range(6)]
        wires = [message.SerializeToString() for message in messages]
        start = prefix(registry.add(text, "PROTOBUF")) + b"\0"
        values += [start + wire for wire in wires]
        shown = [as_json(message) for message in messages]
        expected += shown
        assert [as_json(kind.FromString(each)) for each in encode(text, shown, "PROTOBUF")] == shown, seed

    assert decode(values) == expected


def test_protobuf_fields_in_any_order_are_merged_as_the_library_does(decode, registry, tmp_path):
    text = f"""{PROTO3} message M {{ repeated int32 list = 1; M inner = 2; int32 last = 3;
        oneof one {{ M first = 4; string second = 5; }} E kind = 6; enum E {{ ZERO = 0; }} }}"""
    kind = Protos(tmp_path, {"m.proto": text})["M"]
    parts = [kind(list=[1], inner={"last": 1}, last=1, first={"last": 1}), kind(second="x", kind=7)]
    parts += [kind(list=[2, 3], inner={"list": [4]}, last=2, first={"list": [5]})]
    # An unpacked item, and a field that the schema does not know.
    wire = b"".join(part.SerializeToString() for part in parts) + b"\x08\x09\x78\x01"

    expected = MessageToDict(kind.FromString(wire), always_print_fields_with_no_presence=True)
    assert decode([prefix(registry.add(text, "PROTOBUF")) + b"\0" + wire]) == [expected]


def test_imports_that_serializers_never_register_are_built_in(decode, registry, tmp_path):
    names = sorted(file.name for file in Path(google.type.date_pb2.__file__).parent.glob("*.proto"))
    imports = "".join(f'import "google/type/{name}";' for name in names)
    pool = Protos(tmp_path, {"imports.proto": PROTO3 + imports}).pool
    files = [pool.FindFileByName(f"google/type/{name}") for name in names]
    types = [f"google.type.{name}" for file in files for name in file.message_types_by_name]
    enums = [(enum, value) for file in files for enum in file.enum_types_by_name.values() for value in enum.values]
    fields = "".join(f"{kind} f{n} = {n};" for n, kind in enumerate([*types, *(e.full_name for e, _ in enums)], 1))
    text = f"{PROTO3} {imports} message All {{ {fields} }}"
    symbols = {f"f{n}": value.number for n, (_, value) in enumerate(enums, len(types) + 1)}
    kind, messages = Protos(tmp_path, {"all.proto": text})["All"], []
    for random in map(Random, range(20)):
        messages.append(kind(**symbols))
        for n in range(len(types)):
            fill(random, getattr(messages[-1], f"f{n + 1}"), 3, kind)
    confluent = f"""{PROTO3} import "confluent/meta.proto"; import "confluent/type/decimal.proto"; message M {{
        confluent.type.Decimal d = 1 [(confluent.field_meta) = {{ params: [{{ key: "scale", value: "2" }}] }}]; }}"""

    start = prefix(registry.add(text, "PROTOBUF")) + b"\0"
    values = [start + message.SerializeToString() for message in messages]
    *found, decimal = decode([*values, prefix(registry.add(confluent, "PROTOBUF")) + b"\0\x0a\x02\x18\x02"])
    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    assert found == [MessageToDict(message, **options) for message in messages]
    assert decimal == {"d": {"value": "", "precision": 0, "scale": 2}}


def test_a_nested_message_is_found_as_java_and_as_python_count(decode, registry, tmp_path):
    text = (
        f"{PROTO3} message M {{ map<string, string> m = 1; message A {{ bool a = 1; }} message B {{ bool b = 1; }} }}"
    )
    descriptor = Protos(tmp_path, {"m.proto": text}).pool.FindFileByName("m.proto").serialized_pb
    as_text, as_descriptor = (registry.add(each, "PROTOBUF") for each in (text, base64.b64encode(descriptor).decode()))

    java, unclear, python, certain = decode(
        [prefix(id) + bytes([4, 0, 2 * n]) for id, n in ((as_text, 0), (as_text, 1), (as_text, 2), (as_descriptor, 1))]
    )
    assert (java, python, certain) == ({"a": False}, {"b": False}, {"a": False})
    assert "either of two" in unclear


def test_of_an_enums_aliases_the_first_is_given(decode, registry):
    text = (
        f"{PROTO3} message M {{ E e = 1; }} enum E {{ option allow_alias = true; NO = 0; STARTED = 1; RUNNING = 1; }}"
    )

    assert decode([prefix(registry.add(text, "PROTOBUF")) + b"\0\x08\x01"]) == [{"e": "STARTED"}]


def test_an_any_of_a_type_that_the_schema_lacks_keeps_its_bytes(decode, encode, registry):
    text = f'{PROTO3} import "google/protobuf/any.proto"; message M {{ google.protobuf.Any a = 1; }}'
    shown = {"a": {"@type": "x/other.T", "value": "CAE="}}

    [wire] = encode(text, [shown], "PROTOBUF")
    assert decode([prefix(registry.add(text, "PROTOBUF")) + b"\0" + wire]) == [shown]


def test_avro_as_registries_keep_it_and_the_rarer_types(decode, encode, registry):
    schema = record(
        long="long",
        id={"type": "fixed", "name": "my-uuid", "size": 16, "logicalType": "uuid"},
        big={"type": "bytes", "logicalType": "big-decimal"},
        far={"type": "long", "logicalType": "timestamp-millis"},
        odd={"type": {"type": "string", "logicalType": "date"}, "default": 0},
    )
    shown = {"long": str(2**63 - 1), "id": "00000000-0000-0000-0000-000000000001", "big": "-1.50"}
    shown |= {"far": "+292278994-08-17T07:12:55.807Z", "odd": "text"}
    most = b"\xfe" + b"\xff" * 8 + b"\x01"
    wire = most + (1).to_bytes(16) + b"\x08\x04\xff\x6a\x04" + most + b"\x08text"
    blocks = b"\x03\x04\x02\x04\x02\x06\x00"

    values = [(schema, wire), ({"type": "array", "items": "int"}, blocks), ('"bytes"', b"\1\2")]
    assert decode([prefix(registry.add(own)) + each for own, each in values], longs="string") == [
        shown,
        [1, 2, 3],
        "AQI=",
    ]
    assert encode(schema, [shown]) + encode('"bytes"', ["AQI="]) == [wire, b"\1\2"]


def test_encoding_fills_in_defaults_picks_branches_and_names_a_mismatchs_path(encode):
    line = {**record(price={"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}), "name": "Line"}
    schema = record(
        lines={"type": {"type": "array", "items": line}, "default": []},
        note=["null", "string"],
        raw={"type": "bytes", "default": "\xff"},
        size={"type": ["int", "long", "float", "double"], "default": 7},
    )
    whole = {"lines": [], "note": None, "raw": b"\xff"}

    bodies = [b"\xef\xbb\xbf{}", {"size": {"long": 1}}, {"size": 0.5}, {"size": 0.1}]
    sizes = [("int", 7), ("long", 1), ("float", 0.5), ("double", 0.1)]
    assert encode(schema, bodies) == [avro(schema, whole | {"size": size}) for size in sizes]
    bodies = [{"lines": [{"price": 1.5}, {"price": "1.005"}]}, {"lines": [{}]}, {"nope": 1}, {"note": 1}, b"{"]
    paths = [
        "$.lines[1].price: it has over 2 digits",
        "$.lines[0].price: it is missing",
        "$.nope",
        "$.note",
        "not JSON",
    ]
    for answer, path in zip(encode(schema, bodies), paths, strict=True):
        assert answer.startswith("400") and path in answer
    [answer] = encode(
        f"{PROTO3} message M {{ repeated M items = 1; int32 a_b = 2; }}", [{"items": [{"aB": "x"}]}], "PROTOBUF"
    )
    assert "$.items[0].a_b: expected a whole number" in answer


def test_encoding_keeps_text_as_text_and_refuses_what_readers_would_choke_on(encode):
    schema = record(a=["null", "double", "string"], id=["null", {"type": "string", "logicalType": "uuid"}])

    text, uuid, twice = encode(schema, [{"a": "NaN"}, {"id": "not-one"}, b'{"a": 1, "a": 2}'])
    assert (text, "$.id: expected a UUID" in uuid, "$.a: it is given twice" in twice) == (b"\4\6NaN\0", True, True)


def test_encoding_takes_whole_numbers_exactly_and_sparse_records_and_writes_nothing_too_large(encode):
    any_scale = {**record(scale="int", value="bytes"), "name": "io.debezium.data.VariableScaleDecimal"}
    schema = record(n="long", d={"type": any_scale, "default": {"scale": 1, "value": "\x07"}})
    sparse = {"type": "array", "items": record(**{f"f{n}": ["null", "int"] for n in range(200)})}

    exact, near = encode(schema, [b'{"n": 1e18}', b'{"n": 4503599627370497.5}'])
    assert (exact, "whole number" in near) == (avro("long", 10**18) + b"\2\2\7", True)
    assert not isinstance(encode(sparse, [[{}] * 25_000])[0], str)
    [answer] = encode(
        f"{PROTO3} message M {{ repeated double d = 1; }}", [b'{"d":[%b0]}' % (b"0," * 9 * MIB)], "PROTOBUF"
    )
    assert answer.startswith("413")


def test_what_is_damaged_or_past_a_limit_is_refused_with_its_cause(decode, registry):
    laughs = record(a="null")
    for n in range(40):
        laughs = {**record(a=laughs, b=laughs["name"]), "name": f"R{n}"}
    cases = [
        (record(a="string"), b"\x08ab", "undecodable: the value does not fit its schema: $.a: the value ends too soon"),
        (record(a="int"), b"\x02\x02", "left over"),
        (record(a="string"), b"\x02\xff", "not UTF-8"),
        (record(a=["null", "R"]), b"\x02" * 300 + b"\0", "over 256 deep"),
        ({"type": "array", "items": "null"}, b"\xfe" + b"\xff" * 8 + b"\x01", "too_large"),
        (laughs, b"", "too_large"),
        (record(a={"type": "bytes", "logicalType": "decimal"}), avro("bytes", b"\1" * 2000), "over 4000 digits"),
        (record(a="Nothing"), b"", "the type Nothing is not defined"),
        (record(a={"type": "string", "doc": "x" * 5 * MIB}), b"", "over 4 MiB"),
        (f"{PROTO3} message M {{ string a = 1; }}", b"\0\x08\x01", "$.a: it has another type"),
        (PROTO3 + "message M {" * 50_000, b"\0", "recursion limit"),
        (f"{PROTO3} package {'a.' * 200_000}a; message M {{}}", b"\0", "over 512 bytes"),
        ('edition = "2023"; message M {}', b"\0", "cannot be used"),
    ]

    kinds = ["PROTOBUF" if isinstance(schema, str) else None for schema, _, _ in cases]
    defects = decode([prefix(registry.add(case[0], kind)) + case[1] for case, kind in zip(cases, kinds, strict=True)])
    assert [cause if cause in defect else defect for (_, _, cause), defect in zip(cases, defects, strict=True)] == [
        cause for _, _, cause in cases
    ]


def test_unions_within_unions_cannot_hang_the_encoding(encode):
    other = {**record(next=["null", "R", "S"], s="int"), "name": "S"}
    schema, body = record(next=["null", "R", other], r="int"), None
    for _ in range(60):
        body = {"next": body}

    [answer] = encode(schema, [body])
    assert answer.startswith("400") and "unions within unions" in answer


def test_a_large_value_is_decoded_in_little_more_than_its_size(kafka, topic, make_app, sidecar, registry):
    text, count = f"{PROTO3} message M {{ repeated L lines = 1; }} message L {{ int32 n = 1; }}", 2_500_000
    schemas = [
        registry.add(text, "PROTOBUF"),
        registry.add({"type": "array", "items": "null"}),
        registry.add({}, "JSON"),
    ]
    app = make_app()
    running = sidecar(app={"url": app.url}, schemas={"url": registry.url}, workers={"ordering": "partition"})
    running.wait_assigned()
    before = running.peak_rss()

    kafka.produce(topic, chunked(prefix(schemas[0]) + b"\0" + b"\x0a\x02\x08\x01" * count, 12))
    kafka.produce(topic, [Record(prefix(schemas[1]) + avro({"type": "array", "items": "null"}, [None] * 100_000))])
    kafka.produce(topic, chunked(prefix(schemas[2]) + b" " * 20 * MIB + b"1", 24))
    sizes = [request.size for request in app.wait_delivered(3, 90)]
    assert sizes == [len('{"lines":[]}') + len('{"n":1},') * count - 1, 500_001, 20 * MIB + 1]
    assert running.peak_rss() < before + 80 * MIB
