"""What `outrigger check --connect` reports."""

from harness.sidecar import Sidecar


def failed_check(sidecar: Sidecar) -> str:
    """The findings of a check that must fail, in lower case, without the settings that it prints first."""
    done = sidecar.cli("check", "--connect", expect=1)
    return (done.stdout.removeprefix(sidecar.cli("check").stdout) + done.stderr).lower()
