"""Helm, what the charts render, and a real Kubernetes control plane on loopback. There is no node."""

import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from harness.util import ROOT, TOOLS, free_port, unique, wait_until

BIN = TOOLS / "kubernetes" / "bin"
CHART = ROOT / "helm" / "outrigger-app"
LIBRARY = CHART / "charts" / "outrigger"
MANIFEST = ROOT / "helm" / "manifest.yaml"
EXAMPLE_VALUES = ROOT / "helm" / "example-values.yaml"
ALL_VALUES = ROOT / "tests" / "kubernetes" / "all-values.yaml"

Values = Path | Mapping[str, Any]


@contextmanager
def server(log: Path, *command: object) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program for the length of the block, and shows its log if the block fails."""
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    except AssertionError as error:
        error.add_note(f"{log.name}:\n{log.read_text(errors='replace')[-2000:]}")
        raise
    finally:
        process.kill()
        process.wait()


class Helm:
    """Keeps to its folder, so it never sees the user's clusters."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"

    def run(self, *args: object, values: tuple[Values, ...] = ()) -> str:
        command = [str(BIN / "helm"), *map(str, args)]
        for layer in values:
            path = layer if isinstance(layer, Path) else self.directory / f"{unique('values')}.json"
            if not isinstance(layer, Path):
                path.write_text(json.dumps(layer))
            command += ["--values", str(path)]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.directory), "KUBECONFIG": str(self.kubeconfig)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise HelmError(done.stdout + done.stderr)
        return done.stdout

    def render(self, *values: Values) -> Rendered:
        """The release `orders` in the namespace `shop`, with these values over the example's."""
        return Rendered(self.run("template", "orders", CHART, "--namespace=shop", values=(EXAMPLE_VALUES, *values)))


class HelmError(Exception):
    pass


class Rendered:
    def __init__(self, text: str) -> None:
        self.objects = [found for found in yaml.safe_load_all(text) if found]
        self.template = self.one("Deployment")["spec"]["template"]
        self.pod = self.template["spec"]
        (self.sidecar,) = self.pod["initContainers"]
        (self.app,) = self.pod["containers"]

    def one(self, kind: str, suffix: str = "") -> Any:
        (found,) = (o for o in self.objects if o["kind"] == kind and o["metadata"]["name"].endswith(suffix))
        return found

    def volume(self, name: str) -> Any:
        return next(volume for volume in self.pod["volumes"] if volume["name"] == name)

    @property
    def settings_text(self) -> str:
        return str(self.one("ConfigMap", "-outrigger")["data"]["outrigger.yaml"])


class ControlPlane:
    def __init__(self, directory: Path) -> None:
        self.helm = Helm(directory)
        self.port = free_port()
        self.token = secrets.token_hex(16)
        self.certificate = directory / "certs" / "apiserver.crt"

    def call(self, path: str, body: object = None) -> Any:
        """GET, or POST if there is a body."""
        request = urllib.request.Request(
            f"https://127.0.0.1:{self.port}{path}",
            None if body is None else json.dumps(body).encode(),
            {"authorization": f"Bearer {self.token}", "content-type": "application/json"},
        )
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=30) as reply:
                text = reply.read().decode()
        except urllib.error.HTTPError as error:
            raise ApiError(error.read().decode()) from None
        return json.loads(text) if text.startswith("{") else text

    def ready(self) -> bool:
        with suppress(OSError, ApiError):
            return bool(self.call("/readyz") == "ok")
        return False

    def restricted_namespace(self) -> str:
        name = unique("test")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        wait_until(lambda: self.items(name, "serviceaccounts"), "the default service account", 60)
        return name

    def items(self, namespace: str, plural: str, api: str = "api/v1") -> Any:
        return self.call(f"/{api}/namespaces/{namespace}/{plural}")["items"]

    def wait_pods(self, namespace: str, count: int) -> Any:
        """A Deployment is accepted whatever its pods are: only their creation shows that they are admitted."""
        return wait_until(
            lambda: len(pods := self.items(namespace, "pods")) >= count and pods,
            lambda: f"{count} pods: {[event['message'] for event in self.items(namespace, 'events')]}",
            60,
        )

    def define(self, group: str, version: str, kind: str) -> None:
        """Stands in for an operator's CustomResourceDefinition, and takes any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

        def served() -> bool:
            with suppress(ApiError):
                return plural in (resource["name"] for resource in self.call(f"/apis/{group}/{version}")["resources"])
            return False

        wait_until(served, f"{kind} to be served")


class ApiError(Exception):
    pass


@contextmanager
def control_plane(directory: Path) -> Iterator[ControlPlane]:
    """etcd, kube-apiserver, and the controllers that turn a Deployment into pods."""
    plane = ControlPlane(directory)
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    key, tokens = directory / "accounts.key", directory / "tokens.csv"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    tokens.write_text(f"{plane.token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{plane.port}", "certificate-authority": str(plane.certificate)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": plane.token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    plane.helm.kubeconfig.write_text(json.dumps(kubeconfig))

    with ExitStack() as servers:

        def start(name: str, flags: Mapping[str, object]) -> None:
            arguments = (f"--{flag}={value}" for flag, value in flags.items())
            servers.enter_context(server(directory / f"{name}.log", BIN / name, *arguments))

        start(
            "etcd",
            {
                "data-dir": directory / "etcd",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
            },
        )
        start(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",
                "secure-port": plane.port,
                "cert-dir": plane.certificate.parent,
                "token-auth-file": tokens,
                "authorization-mode": "RBAC",
                "feature-gates": "MutatingAdmissionPolicy=true",
                "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
                "service-cluster-ip-range": "10.0.0.0/24",
                "service-account-issuer": "outrigger-tests",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
            },
        )
        wait_until(plane.ready, "kube-apiserver", 120)
        start(
            "kube-controller-manager",
            {
                "kubeconfig": plane.helm.kubeconfig,
                "controllers": "deployment,replicaset,serviceaccount",
                "leader-elect": "false",
                "secure-port": 0,
            },
        )
        yield plane
