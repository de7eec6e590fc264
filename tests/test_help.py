"""`--help` explains every command and argument."""

import re

from harness.sidecar import outrigger


def entries(text, section):
    """Maps each name in a section of a help text to its description, without notes such as `[default: 1]`."""
    lines = re.search(rf"^{section}:\n((?:(?: .*)?\n)*)", text, re.MULTILINE)
    # A description follows its name after two spaces, or on lines that are indented further than any name.
    found = re.findall(r"^ {2,6}(\S+(?: \S+)*)(.*(?:\n+ {7}.*)*)", lines[1] if lines else "", re.MULTILINE)
    return {name: re.sub(r"\[.*?\]", "", description).strip() for name, description in found}


def descriptions(*command):
    """Those of this command's arguments, and of all the commands below it."""
    text = outrigger(*command, "--help").stdout
    commands = entries(text, "Commands")
    own = commands | entries(text, "Arguments") | entries(text, "Options")
    found = {" ".join([*command, name]): description for name, description in own.items()}
    for name in commands.keys() - {"help"}:
        found |= descriptions(*command, name)
    return found


def test_every_argument_of_every_command_has_a_description():
    found = descriptions()

    assert {"produce --topic <TOPIC>", "skip --discard", "dead-letters list -h, --help"} <= found.keys()
    assert sorted(name for name, description in found.items() if not description) == []
