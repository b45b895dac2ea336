"""A chart's unit, with real pods."""

import subprocess
import sys

import pytest

from harness.polling import eventually
from harness.servers import running
from stackwire_engine.tools.catalogue import HELM
from stackwire_sandbox.layout import free_port
from tests.support.charts import put_chart
from tests.support.project import instance, placed
from tests.support.providers import add, write


@pytest.mark.node
def test_a_charts_service_answers_through_a_wired_route(app, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a-long-password")
    put_chart(app)
    add(app, "chart", "blog")
    host = f"{app.namespace}.localhost"
    page = {"greeting": "from a chart", "password": {"env": "PASSWORD"}}
    write(
        app,
        news=placed("chart.blog", values={"page": page}),
        site=instance("k8s.http-route", {"service": "news.service"}, hosts=[host]),
    ).run()
    eventually(lambda: app.cluster.page(host) == "from a chart")
    outputs = app.outputs()["news"]
    assert outputs["service"]["cluster_ip"] == app.get("service", "news-blog")["spec"]["clusterIP"]
    assert outputs["metrics_service"]["name"] == "news-blog-metrics"
    assert list(outputs["workloads"]) == ["news-blog"]
    assert app.holding("a-long-password") == []
    assert app.run().changed == {}


@pytest.mark.heavy("providers")
def test_a_repositorys_chart_is_pinned_at_the_version_that_was_found(spare_app, monkeypatch):
    app = spare_app
    for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME"):
        monkeypatch.setenv(name, str(app.folder / "helm"))
    put_chart(app, version="1.2.0")
    helm = HELM.ensure(print).path
    subprocess.run([helm, "package", "blog", "-d", "site"], cwd=app.folder, check=True)
    subprocess.run([helm, "repo", "index", "site"], cwd=app.folder, check=True)
    port = free_port()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port)]
    with running(server, port, cwd=app.folder / "site"):
        add(app, "chart", "blog", "--repository", f"http://127.0.0.1:{port}")
        assert "1.2.0" in (app.folder / "graph.yaml").read_text()
        write(app, news=placed("chart.blog", values={"replicas": 3})).run()
    assert app.get("deployment", "news-blog")["spec"]["replicas"] == 3
