"""Plays the kubelet, with the settings, probes and hooks that the chart renders."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from harness.app import HANG, Answer
from harness.kafka import numbered
from harness.kubernetes import Helm
from harness.sidecar import outrigger
from harness.util import free_port, holds_for, wait_until

MIN_WAIT = 1


class Pod:
    def __init__(self, directory, sidecar, app, kafka_settings):
        self.sidecar, self.app = sidecar, app
        settings = {
            "kafka": kafka_settings,
            "app": {"url": app.url},
            "admin": {"listen": f"0.0.0.0:{sidecar.admin_port}"},
        }
        values = {"outrigger": {"settings": settings, "shutdown": {"minWaitSeconds": MIN_WAIT}}}
        self.spec = Helm(directory).render(values)
        # Loopback stands in for the pod's address, and the test's folder for its volume.
        local = {"admin": {"listen": f"127.0.0.1:{sidecar.admin_port}"}, "buffer": {"spill_dir": directory}}
        sidecar.configure(yaml.safe_load(self.spec.settings_text), local).start()

    def get(self, action):
        ports = {port["name"]: port["containerPort"] for port in self.spec.sidecar["ports"]}
        assert ports.get(action["port"], action["port"]) == self.sidecar.admin_port
        return self.sidecar.http(action["path"], timeout=self.spec.pod["terminationGracePeriodSeconds"])[0]

    def sidecar_hook(self):
        program, *arguments = self.spec.sidecar["lifecycle"]["preStop"]["exec"]["command"]
        assert program.endswith("/outrigger")
        outrigger(*arguments, env={"OUTRIGGER_CONFIG": str(self.sidecar.config_file)})

    def app_hook(self):
        assert self.get(self.spec.app["lifecycle"]["preStop"]["httpGet"]) == 200

    def delete(self):
        """Both hooks start together. The app ends after its own hook, and the sidecar after both and the app."""
        with ThreadPoolExecutor() as pool:
            hook = pool.submit(self.sidecar_hook)
            self.app_hook()
            self.app.stop()
            hook.result()
        answers = self.sidecar.metrics()
        self.sidecar.stop()
        assert answers.total("requests_total") == answers.total("requests_total", **{"class": "done"}) > 0
        assert {(request.status, request.attempt) for request in self.app.requests} == {(200, 1)}


@pytest.fixture
def make_pod(tmp_path, kafka, topic, group, make_sidecar, make_app):
    def make(app=None, **kafka_settings):
        wiring = {"brokers": [kafka.bootstrap], "group": group, "topics": [topic]} | kafka_settings
        sidecar = make_sidecar({"kafka": wiring})
        return Pod(tmp_path, sidecar, app or make_app(lambda _: Answer(delay=0.05)), wiring)

    return make


@contextmanager
def load(kafka, topic):
    """Produces about 500 records a second, and at most 50,000, into the list that it yields."""
    sent, over, producer = [], threading.Event(), kafka.producer()

    def produce():
        while not over.wait(0.05) and len(sent) < 50_000:
            sent.extend(kafka.send(producer, topic, numbered(25, keys=200, start=len(sent))))

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            yield sent
        finally:
            over.set()
        producing.result()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_rollout_under_load_loses_repeats_and_fails_nothing(kafka, topic, group, app, make_pod, protocol):
    kafka.grow_topic(topic, 6)
    with load(kafka, topic) as sent:
        pods = [make_pod(protocol=protocol), make_pod(protocol=protocol)]
        for old in pods[:2]:
            pods.append(make_pod(protocol=protocol))
            old.app.wait_delivered(100)
            old.app.wait_open(1)
            old.delete()
        for new in pods[2:]:
            new.app.wait_delivered(100)
    kafka.wait_caught_up(group, topic)

    app.successes = sorted((done for pod in pods for done in pod.app.successes), key=lambda done: done.answered_at)
    app.assert_once_in_order(sent)
    assert sum(len(pod.app.requests) for pod in pods) == len(sent)


def test_the_app_outlives_a_request_that_is_open_at_the_deletion(kafka, topic, group, app, make_pod):
    app.handler = lambda _: HANG
    pod = make_pod(app)
    kafka.produce(topic, numbered(1))
    app.wait_open(1)

    with ThreadPoolExecutor() as pool:
        deletion = pool.submit(pod.delete)
        pod.sidecar.wait_state("draining")
        holds_for(MIN_WAIT + 1, lambda: app.open, "the request is open")
        app.release()
        deletion.result()

    assert kafka.committed(group, topic) == {0: 1}


def test_the_hook_of_an_app_that_restarts_alone_starts_no_drain(kafka, topic, app, make_pod):
    pod = make_pod(app)
    pod.sidecar.wait_assigned()

    began = time.monotonic()
    pod.app_hook()
    assert MIN_WAIT <= time.monotonic() - began < MIN_WAIT + 10
    app.stop()
    app.start()

    app.wait_delivered(kafka.produce(topic, numbered(10)))
    assert pod.sidecar.status()["state"] == "running"


def test_the_probes_pass_and_the_hooks_end_without_kafka_and_the_app(app, make_pod):
    app.stop()
    pod = make_pod(app, brokers=[f"127.0.0.1:{free_port()}"])

    probes = {name: probe["httpGet"] for name, probe in pod.spec.sidecar.items() if name.endswith("Probe")}
    assert probes.keys() == {"startupProbe", "livenessProbe"}
    wait_until(lambda: pod.get(probes["startupProbe"]) == 200, "the start-up probe")
    holds_for(1, lambda: pod.get(probes["livenessProbe"]) == 200, "the liveness probe passes")

    pod.sidecar_hook()
    pod.app_hook()
    pod.sidecar.stop()
