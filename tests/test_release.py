"""What scripts/release packs, and what the small image holds."""

import hashlib
import os
import subprocess
import tarfile
import tomllib

import pytest

from harness.kafka import numbered
from harness.kubernetes import EXAMPLE_VALUES, Helm, Rendered
from harness.sidecar import BINARY, outrigger
from harness.util import ROOT

PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())
VERSION = PACKAGE["package"]["version"]


def release(folder, tag):
    env = os.environ | {"RELEASE_DIR": str(folder), "OUTRIGGER_BIN": str(BINARY)}
    return subprocess.run([ROOT / "scripts" / "release", tag], env=env, capture_output=True, text=True)


def test_a_release_has_a_binary_charts_licences_and_checksums(tmp_path):
    folder = tmp_path / "release"
    done = release(folder, f"v{VERSION}")
    assert done.returncode == 0, done.stderr

    sums = dict(reversed(line.split()) for line in (folder / "SHA256SUMS").read_text().splitlines())
    files = [file for file in folder.iterdir() if file.name != "SHA256SUMS"]
    assert sums == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}

    (archive,) = folder.glob("*.tar.gz")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    unpacked = tmp_path / archive.name.removesuffix(".tar.gz")
    assert outrigger("--version", binary=unpacked / "outrigger").stdout.split() == ["outrigger", VERSION]
    assert (unpacked / "LICENSE").exists() and "dead-letters" in (unpacked / "completions/outrigger.zsh").read_text()

    rows = [line.split("\t") for line in (unpacked / "DEPENDENCIES.tsv").read_text().splitlines()]
    assert all(len(row) == 3 and all(row) for row in rows) and str(ROOT) not in str(rows)
    assert {*PACKAGE["dependencies"], "librdkafka", "OpenSSL"} <= {row[0] for row in rows}

    helm = Helm(tmp_path)
    rendered = helm.run("template", "orders", folder / f"outrigger-app-{VERSION}.tgz", values=(EXAMPLE_VALUES,))
    assert Rendered(rendered).sidecar["name"] == "outrigger"
    assert "type: library" in helm.run("show", "chart", folder / f"outrigger-{VERSION}.tgz")


def test_a_tag_of_another_version_is_refused(tmp_path):
    done = release(tmp_path, "v99.0.0")

    assert done.returncode == 1 and VERSION in done.stderr and not any(tmp_path.iterdir())


def test_the_small_images_files_suffice_to_deliver_and_to_look_up_names(kafka, topic, app, sidecar, tmp_path):
    root = tmp_path / "root"
    subprocess.run([ROOT / "scripts" / "image-root", BINARY, root], check=True)
    settings = sidecar(start=False, app={"url": app.url.replace("127.0.0.1", "the-app")})
    # A container runtime provides these.
    (root / "etc" / "hosts").write_text("127.0.0.1 the-app\n")
    inside = root / settings.config_file.relative_to("/")
    inside.parent.mkdir(parents=True)
    inside.write_text(settings.config_file.read_text())
    settings.wrapper, settings.binary = ["unshare", "--map-root-user", f"--root={root}"], "/usr/local/bin/outrigger"
    records = kafka.produce(topic, numbered(3))

    settings.start()

    app.wait_delivered(records)
    assert "drained" in settings.cli("drain").stdout


def test_bash_completes_commands_and_options():
    script = outrigger("completions", "bash", env={"OUTRIGGER_CONFIG": "/no/such/file"}).stdout
    ask = 'COMP_WORDS=(outrigger check --con); COMP_CWORD=2; _outrigger outrigger --con check; echo "${COMPREPLY[@]}"'

    done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)

    assert sorted(done.stdout.split()) == ["--config", "--connect"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script_too(shell):
    assert "dead-letters" in outrigger("completions", shell).stdout
