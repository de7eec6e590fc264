"""What the charts make of their values, and that the binary agrees."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from harness import kerberos
from harness.kubernetes import ALL_VALUES, CHART, EXAMPLE_VALUES, LIBRARY, MANIFEST, Helm, HelmError, Rendered
from harness.sidecar import BINARY, outrigger
from harness.util import ROOT


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


def settings(**sections):
    return {"outrigger": {"settings": sections}}


def check(rendered, root, secrets=None, binary=BINARY, more_env=None):
    """Runs `outrigger check` with the container's variables, and its mounts laid out under `root`."""
    mounts = {mount["name"]: mount["mountPath"] for mount in rendered.sidecar["volumeMounts"]}

    def moved(text):
        for path in mounts.values():
            text = text.replace(path, f"{root}{path}")
        return text

    for name, path in mounts.items():
        volume, path = rendered.volume(name), Path(moved(path))
        (path.parent if "configMap" in volume else path).mkdir(parents=True, exist_ok=True)
        if "configMap" in volume:
            path.write_text(moved(rendered.settings_text))
        for source in volume.get("projected", {}).get("sources", []):
            for item in source["secret"]["items"]:
                (path / item["path"]).write_text(secrets[source["secret"]["name"]][item["key"]])

    def value(variable):
        secret = variable.get("valueFrom", {}).get("secretKeyRef")
        return secrets[secret["name"]][secret["key"]] if secret else moved(variable["value"])

    env = {variable["name"]: value(variable) for variable in rendered.sidecar["env"]}
    return yaml.safe_load(outrigger("check", env=env | (more_env or {}), binary=binary).stdout)


def test_the_chart_takes_every_section_of_the_settings():
    allowed = json.loads((LIBRARY / "values.schema.json").read_text())["properties"]["settings"]["propertyNames"][
        "enum"
    ]

    assert allowed == list(json.loads((ROOT / "config" / "schema.json").read_text())["properties"])


@pytest.mark.parametrize("login", ["Password", "Token"])
def test_the_registrys_secrets_become_its_files(helm, tmp_path, login):
    names = [login, "Ca", "Cert", "Key"]
    files = {"outrigger": {"secretFiles": {f"schemas{name}": {"name": "registry", "key": "any"} for name in names}}}
    user = {"username": "al"} if login == "Password" else {}

    rendered = helm.render(settings(schemas={"url": "https://registry", **user}), files)
    shown = check(rendered, tmp_path, {"registry": {"any": "text"}})["schemas"]
    assert [Path(shown[f"{name.lower()}_file"]).name for name in names] == [f"schemas{name}" for name in names]


def test_the_chart_and_the_manifest_give_the_same_settings(helm, tmp_path):
    effective = check(helm.render(), tmp_path)
    assert effective["kafka"]["group"] == "orders-service"
    assert check(Rendered(MANIFEST.read_text()), tmp_path) == effective


def test_the_chart_and_the_manifest_give_the_same_sidecar(helm):
    of_chart, of_manifest = helm.render().sidecar, Rendered(MANIFEST.read_text()).sidecar

    for field in of_chart.keys() - {"image", "imagePullPolicy", "env", "volumeMounts", "securityContext"}:
        assert of_chart[field] == of_manifest[field]
    assert of_chart["securityContext"].items() >= of_manifest["securityContext"].items()


def test_a_keytab_reaches_the_binary(helm, tmp_path):
    files = {"outrigger": {"secretFiles": {"saslKeytab": {"name": "kerberos", "key": "orders.keytab"}}}}
    rendered = helm.render(settings(kafka={"sasl": {"mechanism": "GSSAPI"}}), files)

    shown = check(rendered, tmp_path, {"kerberos": {"orders.keytab": "keys"}}, kerberos.BINARY, kerberos.LIBRARIES)

    assert Path(shown["kafka"]["sasl"]["keytab_file"]).read_text() == "keys"


def test_secrets_and_large_numbers_reach_the_binary(helm, tmp_path):
    key, cert = tmp_path / "key", tmp_path / "cert"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=orders"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    secrets = {
        "kafka-login": {"username": "orders", "password": "secret"},
        "kafka-tls": {"ca.crt": cert.read_text(), "tls.crt": cert.read_text(), "tls.key": key.read_text()},
    }
    rendered = helm.render(ALL_VALUES)

    kafka = check(rendered, tmp_path, secrets)["kafka"]

    assert kafka["sasl"]["username"] == "orders"
    assert Path(kafka["sasl"]["password_file"]).read_text() == "secret"
    assert Path(kafka["tls"]["key_file"]).read_text() == key.read_text()
    assert str(kafka["properties"]["max.poll.interval.ms"]) == "1000000"


def test_the_chart_assumes_the_defaults_that_the_binary_has(helm, tmp_path):
    assumed = helm.render()
    effective = check(assumed, tmp_path)
    buffer = {"spill_size": effective["buffer"]["spill_size"]}
    spelt_out = [settings(drain=effective["drain"], buffer=buffer, admin={"listen": effective["admin"]["listen"]})]
    spelt_out.append(settings(app={"timeout": effective["app"]["timeout"]}))
    assert [helm.render(stated).pod for stated in spelt_out] == [assumed.pod, assumed.pod]


def test_the_manifest_keeps_to_the_chart(helm):
    def essentials(rendered):
        keys = ("ports", "startupProbe", "livenessProbe", "lifecycle", "resources")
        sidecar = {key: rendered.sidecar[key] for key in keys}
        grace = rendered.pod["terminationGracePeriodSeconds"]
        return sidecar, rendered.app["lifecycle"], grace, rendered.volume("outrigger-spill")

    assert essentials(Rendered(MANIFEST.read_text())) == essentials(helm.render())


def test_the_charts_carry_the_version_of_the_crate():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert {yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"] for chart in (CHART, LIBRARY)} == {version}


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (settings(app={"timeout": "2m"}), 125 + 35),
        (settings(app={"timeout": "2m"}, drain={"timeout": "1m 30s"}), 90 + 35),
        (settings(drain={"timeout": "1500ms"}), 2 + 35),
        ({"outrigger": {"shutdown": {"minWaitSeconds": 60, "appSeconds": 10}}}, 70),
    ],
)
def test_the_grace_period_follows_the_drain_timeout(helm, values, seconds):
    assert helm.render(values).pod["terminationGracePeriodSeconds"] == seconds


@pytest.mark.parametrize(
    ("size", "limit"),
    [("10GiB", "11264Mi"), ("1.5 GB", "1574Mi"), (1048576000, "1100Mi"), (0, "0Mi"), (None, "4506Mi")],
)
def test_the_spill_volume_and_the_storage_request_follow_the_spill_size(helm, size, limit):
    rendered = helm.render(settings(buffer={"spill_size": size}))
    assert rendered.volume("outrigger-spill")["emptyDir"] == {"sizeLimit": limit}
    assert rendered.sidecar["resources"] == {
        "requests": {"cpu": "50m", "memory": "64Mi", "ephemeral-storage": limit},
        "limits": {"memory": "256Mi"},
    }


@pytest.mark.parametrize(
    ("resources", "asked", "limit"),
    [
        ({"requests": {"ephemeral-storage": "1Gi"}}, "1Gi", None),
        ({"requests": {"ephemeral-storage": 0}}, 0, None),
        ({"limits": {"ephemeral-storage": "1Gi"}}, None, "1Gi"),
        ({"requests": None, "limits": None}, "4506Mi", None),
        (None, "4506Mi", None),
    ],
)
def test_storage_is_requested_unless_the_user_has_a_request_or_limit(helm, resources, asked, limit):
    given = helm.render({"outrigger": {"resources": resources}}).sidecar["resources"]
    assert [(given.get(kind) or {}).get("ephemeral-storage") for kind in ("requests", "limits")] == [asked, limit]


def test_a_disabled_sidecar_needs_no_values_and_leaves_no_trace(helm):
    values = {"app": {"image": "orders-service:1.0"}, "outrigger": {"enabled": False}}
    (deployment,) = filter(None, yaml.safe_load_all(helm.run("template", "orders", CHART, values=(values,))))

    pod = deployment["spec"]["template"]["spec"]
    assert pod.keys().isdisjoint({"initContainers", "volumes"})
    assert "lifecycle" not in pod["containers"][0]
    assert pod["terminationGracePeriodSeconds"] == 30
    assert "outrigger" not in str(deployment).replace("outrigger-app", "")


def test_a_disabled_sidecar_makes_no_optional_object_and_leaves_no_replicas_to_keda(helm):
    text = helm.run("template", "orders", CHART, values=(EXAMPLE_VALUES, ALL_VALUES, {"outrigger": {"enabled": False}}))
    service, deployment = filter(None, yaml.safe_load_all(text))

    assert (service["kind"], deployment["spec"]["replicas"]) == ("Service", 2)
    assert deployment["spec"]["template"]["spec"]["volumes"] == [{"name": "sockets", "emptyDir": {}}]


def test_the_sidecar_is_enabled_when_the_values_lack_the_key(helm):
    assert helm.render({"outrigger": {"enabled": None}}).objects == helm.render().objects


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"outrigger": {"podMonitor": {"enable": True}}}, "enable"),
        ({"outrigger": {"enabled": "no"}}, "enabled"),
        ({"outrigger": {"image": ""}}, "outrigger.image"),
        ({"outrigger": {"secretFiles": {"tlsCa": {"name": "kafka"}}}}, "key"),
        ({"outrigger": {"prometheusRule": {"enabled": True}}}, "selector"),
        ({"outrigger": {"env": [{"name": "OUTRIGGER__DRAIN__TIMEOUT", "value": "5m"}]}}, "DRAIN__TIMEOUT"),
        (settings(worker={"concurrency": 8}), "worker"),
        (settings(drain={"timeout": "5 weeks"}), "drain.timeout"),
        (settings(buffer={"spill_size": "large"}), "buffer.spill_size"),
        (settings(admin={"listen": "127.0.0.1:9464"}), "admin.listen"),
        (settings(kafka={"sasl": {"password": "secret"}}), "secretFiles.saslPassword"),
        (settings(schemas={"password": "secret"}), "secretFiles.schemasPassword"),
        (settings(kafka={"properties": {"ssl.key.password": "x"}}), "OUTRIGGER__KAFKA__PROPERTIES__SSL_KEY_PASSWORD"),
    ],
)
def test_a_wrong_value_is_refused_by_name(helm, values, named):
    with pytest.raises(HelmError, match=named):
        helm.render(values)


@pytest.mark.parametrize(("topics", "expected"), [("a, b", ["a", "b"]), (["a", "^b.*"], [None])])
def test_keda_watches_each_topic_and_owns_the_replica_count(helm, topics, expected):
    rendered = helm.render(settings(kafka={"topics": topics}), {"outrigger": {"keda": {"enabled": True}}})
    triggers = [trigger["metadata"] for trigger in rendered.one("ScaledObject")["spec"]["triggers"]]
    assert [trigger.get("topic") for trigger in triggers] == expected
    assert {trigger["excludePersistentLag"] for trigger in triggers} == {"true"}
    assert "replicas" not in rendered.one("Deployment")["spec"]
