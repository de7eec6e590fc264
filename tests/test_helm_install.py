"""The charts and the plain manifest on a real API server, in namespaces that enforce restricted pod security."""

import re

import pytest
import yaml

from harness.kubernetes import ALL_VALUES, CHART, EXAMPLE_VALUES, LIBRARY, MANIFEST, ApiError, HelmError
from harness.util import ROOT

DISABLED = {"outrigger": {"enabled": False}}


def test_the_namespaces_refuse_a_pod_that_is_not_restricted(plane, namespace):
    pod = {"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    with pytest.raises(ApiError, match="violates PodSecurity"):
        plane.call(f"/api/v1/namespaces/{namespace}/pods", pod)


def test_an_upgrade_replaces_the_pods_only_when_the_settings_change(plane, namespace):
    def deploy(verb, *values):
        plane.helm.run(verb, "orders", CHART, "--namespace", namespace, values=(EXAMPLE_VALUES, *values))
        (deployment,) = plane.items(namespace, "deployments", "apis/apps/v1")
        return deployment["metadata"]["generation"]

    assert deploy("install") == 1
    pods = plane.wait_pods(namespace, 2)
    assert [pod["spec"]["initContainers"][0]["restartPolicy"] for pod in pods] == ["Always", "Always"]

    before = deploy("upgrade")
    assert deploy("upgrade", {"outrigger": {"podDisruptionBudget": {"enabled": True}}}) == before

    deploy("upgrade", {"outrigger": {"settings": {"workers": {"concurrency": 128}}}})
    pods = plane.wait_pods(namespace, 3)
    assert len({pod["metadata"]["annotations"]["outrigger/settings-checksum"] for pod in pods}) == 2
    (settings,) = plane.items(namespace, "configmaps")
    assert yaml.safe_load(settings["data"]["outrigger.yaml"])["workers"] == {"concurrency": 128}


def test_the_chart_installs_with_every_option(plane, namespace):
    custom = [
        ("monitoring.coreos.com", "v1", "PodMonitor"),
        ("monitoring.coreos.com", "v1", "PrometheusRule"),
        ("keda.sh", "v1alpha1", "ScaledObject"),
    ]
    for definition in custom:
        plane.define(*definition)

    plane.helm.run("install", "orders", CHART, "--namespace", namespace, values=(EXAMPLE_VALUES, ALL_VALUES))

    (pod,) = plane.wait_pods(namespace, 1)
    monitor, rule, scaler = (plane.items(namespace, f"{k.lower()}s", f"apis/{g}/{v}")[0] for g, v, k in custom)
    (budget,) = plane.items(namespace, "poddisruptionbudgets", "apis/policy/v1")
    (service,) = plane.items(namespace, "services")
    selectors = [monitor["spec"]["selector"]["matchLabels"], budget["spec"]["selector"]["matchLabels"]]
    for selector in [*selectors, service["spec"]["selector"]]:
        assert selector and selector.items() <= pod["metadata"]["labels"].items()
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == pod["spec"]["initContainers"][0]["ports"][0]["name"]
    assert all(f'job="{namespace}/orders-outrigger"' in alert["expr"] for alert in rule["spec"]["groups"][0]["rules"])
    assert scaler["spec"]["scaleTargetRef"] == {"name": "orders"}


@pytest.fixture
def documented_chart(plane, tmp_path):
    """A user's chart, made of the files in the manual."""
    page = (ROOT / "docs" / "kubernetes.md").read_text()
    files = dict(re.findall(r"```yaml\n# (Chart\.yaml|templates/\S+)\n(.*?)```", page, re.DOTALL))
    assert len(files) == 2
    (tmp_path / "templates").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(re.sub(r"file://\S+", f"file://{LIBRARY}", text))

    plane.helm.run("dependency", "update", tmp_path)
    return tmp_path


def test_the_documented_lines_add_the_sidecar_to_another_chart(plane, namespace, documented_chart):
    values = (EXAMPLE_VALUES, {"outrigger": {"dashboard": {"enabled": True}}})
    plane.helm.run("install", "orders", documented_chart, "--namespace", namespace, values=values)

    (pod,) = plane.wait_pods(namespace, 1)
    assert pod["spec"]["initContainers"][0]["name"] == "outrigger"
    assert pod["spec"]["containers"][0]["lifecycle"]["preStop"]["httpGet"]["path"].startswith("/drained")
    settings, dashboard = plane.items(namespace, "configmaps")
    assert "orders-service" in settings["data"]["outrigger.yaml"]
    assert dashboard["data"]["outrigger.json"] == (LIBRARY / "files" / "dashboard.json").read_text()


def test_the_sidecar_can_be_turned_off_and_on_in_either_chart(plane, documented_chart):
    def deploy(chart, namespace, values):
        plane.helm.run("upgrade", "--install", "orders", chart, "--namespace", namespace, values=(values,))
        (deployment,) = plane.items(namespace, "deployments", "apis/apps/v1")
        return deployment["spec"]["template"], len(plane.items(namespace, "configmaps"))

    off = {"app": {"image": "orders-service:1.0"}, **DISABLED}
    for chart in (CHART, documented_chart):
        namespace = plane.restricted_namespace()
        template, config_maps = deploy(chart, namespace, off)
        assert config_maps == 0
        assert "outrigger" not in str(template).replace("outrigger-app", "")
        pod = plane.wait_pods(namespace, 1)[0]["spec"]
        assert (pod["terminationGracePeriodSeconds"], pod["containers"][0].get("lifecycle")) == (30, None)

        with_sidecar, config_maps = deploy(chart, namespace, EXAMPLE_VALUES)
        assert (with_sidecar["spec"]["initContainers"][0]["name"], config_maps) == ("outrigger", 1)
        assert deploy(chart, namespace, off) == (template, 0)


def test_a_condition_on_the_dependency_takes_the_templates_away_as_the_manual_warns(plane, documented_chart):
    with (documented_chart / "Chart.yaml").open("a") as chart:
        chart.write("    condition: outrigger.enabled\n")
    with pytest.raises(HelmError, match=r'no template "outrigger\.'):
        plane.helm.run("template", "orders", documented_chart, values=(DISABLED,))


def test_a_storage_limit_below_the_spill_size_is_admitted_and_becomes_the_request(plane, namespace):
    values = {"outrigger": {"resources": {"limits": {"ephemeral-storage": "1Gi"}}}}
    plane.helm.run("install", "orders", CHART, "--namespace", namespace, values=(EXAMPLE_VALUES, values))

    (sidecar,) = plane.wait_pods(namespace, 1)[0]["spec"]["initContainers"]
    assert sidecar["resources"]["requests"]["ephemeral-storage"] == "1Gi"


def test_the_pods_of_the_plain_manifest_are_admitted(plane, namespace):
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments?fieldValidation=Strict"
    plane.call(path, yaml.safe_load(MANIFEST.read_text()))
    assert len(plane.wait_pods(namespace, 2)) == 2
