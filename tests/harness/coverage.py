"""Finds the settings, and the librdkafka properties in the manual, that no test has given to the binary.

While the variable `SETTINGS_GIVEN` names a file, each start of the binary adds a line to it. After a whole run,
`python -m harness.coverage` reads that file.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from confluent_kafka import KafkaException, Producer

from harness.util import ROOT

PROPERTIES = "kafka.properties."
# The manual names these as examples of what is refused, so all that a test can do is to have them checked.
REFUSED = {PROPERTIES + name for name in ("acks", "enable.auto.commit", "group.id")}


def note(args: Sequence[str], env: Mapping[str, str]) -> None:
    """Records the keys that this command is given, in its file and in variables."""
    if not (path := os.environ.get("SETTINGS_GIVEN")):
        return
    file = next((value for flag, value in pairwise(args) if flag in ("-c", "--config")), env.get("OUTRIGGER_CONFIG"))
    keys = {*_keys_in_file(file), *_keys_in_variables(env)}
    # A plain `check` reads settings but does nothing with them.
    if "check" in args[:1] and "--connect" not in args:
        keys &= REFUSED
    with open(path, "ab", buffering=0) as given:  # One write, so that the lines of parallel tests do not mix.
        given.write(json.dumps(sorted(keys)).encode() + b"\n")


def _keys_in_file(file: str | None) -> Iterator[str]:
    with suppress(OSError, ValueError, yaml.YAMLError):  # Some tests give a missing or broken file.
        yield from _keys(yaml.safe_load(Path(file).read_bytes()) if file else None)


def _keys_in_variables(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if name.startswith("OUTRIGGER__"):
            key = name.removeprefix("OUTRIGGER__").lower().replace("__", ".")
            key = key.replace("_", ".") if key.startswith(PROPERTIES) else key
            yield key
            with suppress(ValueError, yaml.YAMLError):
                yield from _keys(yaml.safe_load(value), f"{key}.")


def _keys(value: object, prefix: str = "") -> Iterator[str]:
    """Every path in nested settings. The members of a list share its path: `app.routes.url`."""
    if isinstance(value, list):
        for member in value:
            yield from _keys(member, prefix)
    elif isinstance(value, dict):
        for name, below in value.items():
            if below is not None:
                yield f"{prefix}{name}"
                yield from _keys(below, f"{prefix}{name}.")


def settings(schema: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, below in schema.get("properties", {}).items():
        yield prefix + name
        yield from settings(below, f"{prefix}{name}.")
    for variant in [*schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]:
        yield from settings(variant, prefix)


def properties_in_the_manual() -> set[str]:
    text = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    dotted = re.findall(r"(?<![\w.])[a-z][a-z0-9]*(?:\.[a-z0-9_]+)+", text)
    # Of the few properties without a dot, most are also everyday words.
    plain = re.findall(r"`(acks|retries|partitioner)\b", text)
    return {PROPERTIES + name for name in {*dotted, *plain} if _is_property(name)}


def _is_property(name: str) -> bool:
    """Asks librdkafka. The second property stops it before it makes a client."""
    try:
        Producer({name: "", "never.a.property": ""})
    except KafkaException as error:
        # librdkafka also tries a name without this prefix.
        unknown = (f'No such configuration property: "{tried}"' for tried in (name, name.removeprefix("topic.")))
        return not any(words in str(error) for words in unknown)
    raise AssertionError("librdkafka took an unknown property")


def main() -> None:
    lines = Path(os.environ["SETTINGS_GIVEN"]).read_text().splitlines()
    given = {key for line in lines for key in json.loads(line)}
    schema = json.loads((ROOT / "config" / "schema.json").read_text())
    if missing := sorted({*settings(schema), *properties_in_the_manual()} - given):
        sys.exit("No test runs the binary with:\n" + "\n".join(f"  {key}" for key in missing))


if __name__ == "__main__":
    main()
