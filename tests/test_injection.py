"""The kustomize component and the admission policy on a real API server, under restricted pod security."""

import copy
import json
import os
import re
import subprocess

import pytest
import yaml

from harness.kubernetes import BIN, MANIFEST, ApiError
from harness.sidecar import outrigger
from harness.util import ROOT, unique, wait_until

MANUAL = (ROOT / "docs" / "kubernetes.md").read_text()
WAIT = {"httpGet": {"path": "/drained?min=5s", "port": 9464, "scheme": "HTTP"}}
OWN_HOOKS = {"preStop": {"exec": {"command": ["nginx", "-s", "quit"]}}, "postStart": {"sleep": {"seconds": 1}}}
OF_THE_SETTINGS = ("image", "env", "volumeMounts")
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def documented(file_name):
    return yaml.safe_load(re.search(rf"```yaml\n# {re.escape(file_name)}\n(.*?)```", MANUAL, re.DOTALL)[1])


def container(name, **more):
    return {"name": name, "image": name, "securityContext": RESTRICTED, **more}


def deployment(**app):
    """That of the manual, with an app that meets the standard."""
    made = documented("deployment.yaml")
    made["spec"]["template"]["spec"]["containers"][0] |= {"securityContext": RESTRICTED, **app}
    return made


def kustomize(directory, *deployments, **more):
    directory.mkdir(exist_ok=True)
    kustomization = documented("kustomization.yaml") | more
    kustomization["components"] = [os.path.relpath(ROOT / "deploy" / "kustomize", directory)]
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    (directory / "deployment.yaml").write_text(yaml.safe_dump_all(deployments))
    done = subprocess.run([BIN / "kustomize", "build", directory], capture_output=True, text=True)
    return list(yaml.safe_load_all(done.stdout)), done.stderr


def pod_of(plane, namespace, made):
    plane.call(f"/apis/apps/v1/namespaces/{namespace}/deployments?fieldValidation=Strict", made)
    return plane.wait_pods(namespace, 1)[0]


def assert_holds(given, wanted):
    """The API server adds its defaults."""
    if isinstance(wanted, dict):
        for field, value in wanted.items():
            assert_holds(given[field], value)
    elif isinstance(wanted, list):
        for pair in zip(given, wanted, strict=True):
            assert_holds(*pair)
    else:
        assert given == wanted


def assert_has_a_sound_sidecar(pod, tmp_path):
    (sidecar,) = (each for each in pod["spec"]["initContainers"] if each["name"] == "outrigger")
    (reference,) = yaml.safe_load(MANIFEST.read_text())["spec"]["template"]["spec"]["initContainers"]
    assert_holds(sidecar, {field: value for field, value in reference.items() if field not in OF_THE_SETTINGS})

    # As the kubelet would, with the test's folder for the container's root.
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in sidecar["volumeMounts"]:
        folder = tmp_path / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        for item in volumes[mount["name"]].get("downwardAPI", {}).get("items", []):
            annotation = re.fullmatch(r"metadata.annotations\['(.*)'\]", item["fieldRef"]["fieldPath"])[1]
            (folder / item["path"]).write_text(pod["metadata"]["annotations"][annotation])
    env = {variable["name"]: re.sub("^/", f"{tmp_path}/", variable["value"]) for variable in sidecar["env"]}
    settings = yaml.safe_load(outrigger("check", env=env).stdout)
    assert settings["kafka"]["topics"] == ["orders"] and os.path.isdir(settings["buffer"]["spill_dir"])


@pytest.fixture(scope="module")
def policy(plane):
    """This API server knows the policy as a beta."""
    for document in yaml.safe_load_all((ROOT / "deploy" / "policy.yaml").read_text()):
        document["apiVersion"] += "beta1"
        plural = {"MutatingAdmissionPolicy": "policies"}.get(document["kind"], "policybindings")
        plane.call(f"/apis/{document['apiVersion']}/mutatingadmission{plural}?fieldValidation=Strict", document)
    namespace = plane.restricted_namespace()

    def admit(annotations=None, **spec):
        template = deployment()["spec"]["template"]
        template["metadata"]["annotations"] |= annotations or {}
        pod = {
            "metadata": template["metadata"] | {"name": unique("pod")},
            "spec": {"containers": [container("app")]} | spec,
        }
        pod["metadata"]["annotations"] = {name: text for name, text in pod["metadata"]["annotations"].items() if text}
        return plane.call(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)

    wait_until(lambda: "initContainers" in admit()["spec"], "the policy to take effect", 60)
    return admit


def test_the_component_makes_a_valid_pod_and_leaves_other_deployments_alone(plane, namespace, tmp_path):
    labelled, other = deployment(), deployment()
    labelled["spec"]["template"]["spec"] |= {
        "initContainers": [container("mesh", restartPolicy="Always")],
        "volumes": [{"name": "cache", "emptyDir": {}}],
    }
    started = {"postStart": OWN_HOOKS["postStart"]}
    labelled["spec"]["template"]["spec"]["containers"].insert(0, container("logger", lifecycle=started))
    other["metadata"] = {"name": "other"}

    built, _ = kustomize(tmp_path, labelled, copy.deepcopy(other))

    assert built[1:] == [other]
    pod = pod_of(plane, namespace, built[0])
    assert_has_a_sound_sidecar(pod, tmp_path)
    assert [each["image"] for each in pod["spec"]["initContainers"]] == ["mesh", "registry.example.com/outrigger:0.1.0"]
    assert [each["lifecycle"] for each in pod["spec"]["containers"]] == [started | {"preStop": WAIT}, {"preStop": WAIT}]
    assert "cache" in [volume["name"] for volume in pod["spec"]["volumes"]]


def test_the_component_takes_a_stateful_set_too(tmp_path):
    (built,), _ = kustomize(tmp_path, deployment() | {"kind": "StatefulSet"})

    pod = built["spec"]["template"]["spec"]
    assert pod["initContainers"][0]["name"] == "outrigger" and "preStop" in pod["containers"][0]["lifecycle"]


@pytest.mark.parametrize(
    "hook", [OWN_HOOKS["preStop"], {"httpGet": {"port": "web"}}, {"sleep": {"seconds": 5}}, {"tcpSocket": {"port": 80}}]
)
def test_the_component_never_replaces_an_apps_own_hook(tmp_path, hook):
    hooked = deployment(lifecycle={"preStop": hook})
    hooked["spec"]["template"]["spec"]["containers"].insert(0, container("logger"))

    built, complaint = kustomize(tmp_path, hooked)

    assert built == [] and re.search(r"`(THE APP .*?)`", MANUAL)[1] in complaint


def test_the_component_wants_settings_on_the_pods_and_lets_a_patch_give_them(tmp_path):
    made = deployment()
    annotations = made["spec"]["template"]["metadata"]["annotations"]
    made["metadata"]["annotations"] = {"outrigger/settings": annotations.pop("outrigger/settings")}
    built, complaint = kustomize(tmp_path, made)
    assert built == [] and "outrigger/settings" in complaint

    annotations["outrigger/settings"] = ""
    (built,), _ = kustomize(tmp_path, made, patches=[{"patch": yaml.safe_dump(documented("deployment.yaml"))}])

    assert "orders-service" in built["spec"]["template"]["metadata"]["annotations"]["outrigger/settings"]


def test_the_component_wants_a_grace_period_and_a_container_that_takes_its_hook(tmp_path):
    hasty = deployment()
    del hasty["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]

    for made, named in [(hasty, "terminationGracePeriodSeconds"), (deployment(lifecycle=None), "lifecycle")]:
        built, complaint = kustomize(tmp_path, made)
        assert built == [] and named in complaint


def test_the_component_keeps_the_last_of_an_apps_variables_with_one_name(tmp_path):
    first, last = ({"name": "MODE", "value": value} for value in ("first", "last"))

    (built,), _ = kustomize(tmp_path, deployment(env=[first, last]))

    assert built["spec"]["template"]["spec"]["containers"][0]["env"] == [last]


def test_the_manuals_patch_gives_a_password_and_keeps_the_order(tmp_path):
    made = deployment()
    made["spec"]["template"]["spec"]["initContainers"] = [container("mesh", restartPolicy="Always")]

    (built,), _ = kustomize(tmp_path, made, patches=[{"patch": yaml.safe_dump(documented("password.yaml"))}])

    mesh, sidecar = built["spec"]["template"]["spec"]["initContainers"]
    assert mesh == container("mesh", restartPolicy="Always")
    assert {"OUTRIGGER_CONFIG", "OUTRIGGER__KAFKA__SASL__PASSWORD"} <= {each["name"] for each in sidecar["env"]}


def test_an_overlay_may_name_the_component_again(tmp_path):
    other = deployment()
    other["metadata"]["name"] = "other"
    (of_base,), _ = kustomize(tmp_path / "base", deployment(), namePrefix="base-")

    built, _ = kustomize(tmp_path / "overlay", other, resources=["../base", "deployment.yaml"])

    assert built[0] == of_base and built[1]["spec"] == of_base["spec"] and len(built) == 2


def test_the_component_keeps_an_apps_own_hook_when_it_is_told_to(plane, namespace, tmp_path):
    hooked = deployment(lifecycle=OWN_HOOKS)
    hooked["metadata"]["labels"]["outrigger/own-hook"] = "true"
    pod = pod_of(plane, namespace, kustomize(tmp_path, hooked)[0][0])

    assert_has_a_sound_sidecar(pod, tmp_path)
    assert pod["spec"]["containers"][0]["lifecycle"] == OWN_HOOKS


def test_the_policy_makes_a_valid_pod_of_a_deployment(plane, namespace, policy, tmp_path):
    made = deployment()
    del made["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]

    pod = pod_of(plane, namespace, made)

    assert_has_a_sound_sidecar(pod, tmp_path)
    assert pod["spec"]["containers"][0]["lifecycle"] == {"preStop": WAIT}
    assert pod["spec"]["terminationGracePeriodSeconds"] == 70


@pytest.mark.parametrize(
    ("hook", "seconds"),
    [
        (None, 5),
        ({"sleep": {"seconds": 12}}, 12),
        ({"exec": {"command": ["sleep", "20"]}}, 20),
        ({"exec": {"command": ["/bin/sh", "-c", "/usr/bin/sleep 15s\n"]}}, 15),
        ({"exec": {"command": ["bash", "-ec", "sleep 7.5;"]}}, 7.5),
        ({"exec": {"command": ["sh", "-c", "sleep 5; nginx -s quit"]}}, None),
        ({"httpGet": {"path": "/quit", "port": 8080, "scheme": "HTTP"}}, None),
    ],
)
def test_the_policy_takes_over_a_hook_that_only_sleeps_and_keeps_any_other(policy, hook, seconds):
    lifecycle = OWN_HOOKS | {"preStop": hook}

    (app,) = policy(containers=[container("app", lifecycle=lifecycle)])["spec"]["containers"]

    waits = {"httpGet": WAIT["httpGet"] | {"path": f"/drained?min={seconds}s"}}
    assert app["lifecycle"] == OWN_HOOKS | {"preStop": waits if seconds else hook}


def test_the_policys_annotations_name_the_app_the_image_and_a_secret(policy, tmp_path):
    annotations = {"outrigger/container": "app", "outrigger/image": "mine:2", "outrigger/secret": "kafka-login"}
    containers = [container("logger"), container("app")]

    pod = policy(
        annotations, containers=containers, initContainers=[container("mesh")], terminationGracePeriodSeconds=300
    )

    assert_has_a_sound_sidecar(pod, tmp_path)
    mesh, sidecar = pod["spec"]["initContainers"]
    assert (mesh["name"], sidecar["image"], pod["spec"]["terminationGracePeriodSeconds"]) == ("mesh", "mine:2", 340)
    assert [each.get("lifecycle") for each in pod["spec"]["containers"]] == [None, {"preStop": WAIT}]
    (secret,) = (volume for volume in pod["spec"]["volumes"] if "secret" in volume)
    assert secret["secret"]["secretName"] == "kafka-login"
    assert {"name": secret["name"], "mountPath": "/etc/outrigger/secrets", "readOnly": True} in sidecar["volumeMounts"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, "1 GB") for name in ("container", "port", "disk", "memory-limit", "cpu-limit", "secret", "image")),
        *(("port", port) for port in ("0", "70000", "8080")),
        ("disk", "5"),
        ("memory-limit", "512m"),
        ("cpu-limit", "20m"),
        ("secrets", "misspelt"),
        ("settings", "\n"),
    ],
)
def test_the_policy_names_a_wrong_annotation(policy, name, text):
    app = container("app", ports=[{"containerPort": 8080}])

    with pytest.raises(ApiError, match=f"no such key: outrigger/{name} ") as refusal:
        policy({"outrigger/secret": "kafka-login", f"outrigger/{name}": text}, containers=[app])

    assert len(json.loads(str(refusal.value))["message"]) < 400


def test_the_policys_annotations_set_the_port_and_the_resources(policy):
    given = {"port": "9500", "cpu-limit": "1", "memory-limit": "1Gi", "disk": "220Mi"}

    pod = policy({f"outrigger/{name}": value for name, value in given.items()})["spec"]

    (sidecar,) = pod["initContainers"]
    assert sidecar["resources"]["limits"] == {"cpu": "1", "memory": "1Gi"}
    assert sidecar["resources"]["requests"]["ephemeral-storage"] == "220Mi"
    assert {"name": "OUTRIGGER__ADMIN__LISTEN", "value": "[::]:9500"} in sidecar["env"]
    assert (
        sidecar["ports"][0]["containerPort"] == pod["containers"][0]["lifecycle"]["preStop"]["httpGet"]["port"] == 9500
    )


def test_the_policy_leaves_alone_a_pod_without_settings_or_with_a_sidecar(policy):
    assert "initContainers" not in policy({"outrigger/settings": None})["spec"]

    pod = policy(initContainers=[container("outrigger")])

    assert len(pod["spec"]["initContainers"]) == 1 and "lifecycle" not in pod["spec"]["containers"][0]
