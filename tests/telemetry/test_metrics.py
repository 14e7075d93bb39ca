"""`GET /.calltape/metrics`, read by Prometheus itself."""

import json
import random
import shutil
from urllib.parse import urlencode, urlsplit

from prometheus_client.parser import text_string_to_metric_families

import calltape
from calltape_proxy.telemetry import conventions, metrics
from calltape_proxy.telemetry.operations import Labels, Operation, Peer
from tests.record.conftest import Client
from tests.support import packages
from tests.support.ledger import Ledger
from tests.support.processes import eventually, free_port, require_program
from tests.support.providers import TOKENS_IN, Provider
from tests.support.web import STATELESS, fetch, post, rpc_call, streamable

TOKEN = "a-token-of-enough-length"
PATH = "/.calltape/metrics"
EMAIL = "ana.reyes@corp-mail.com"
ODD_NAME = 'say "hi"\\ 你好\n} 1'


def start_prometheus(home, target):
    """Returns the function that answers a query, once there is an answer."""
    program = shutil.which("prometheus", path=packages.CACHE / "prometheus/bin") or require_program("prometheus")
    job = {"job_name": "calltape", "authorization": {"credentials": TOKEN}, "metrics_path": PATH}
    job |= {"scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (home.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    process = home.spawn([program, f"--web.listen-address={address}", "--storage.tsdb.path=series"])
    eventually(lambda: "ready to receive" in process.stderr)

    def ask(query):
        return json.load(fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}"))["data"]["result"]

    return lambda query: [(one["metric"], float(one["value"][1])) for one in eventually(lambda: ask(query))]


def test_prometheus_scrapes_a_listener_with_its_token(home, web, monkeypatch):
    monkeypatch.setenv("CALLTAPE_TOKEN", TOKEN)
    ledger, shop = web(streamable(Ledger(home.folder / "ledger.log"))), web()
    config = {"services": {"ledger": {"url": ledger.url}, "shop": {"api": shop.url}}}
    config["rules"] = [{"tool": ["ledger/admin_wipe"], "action": "deny"}]
    with calltape.Workspace(home.tape, home.configure(config)).proxy() as proxy:
        signed = {"calltape-token": TOKEN}
        for room, tool in enumerate(["book", "book", "admin_wipe", ODD_NAME, f"find {EMAIL}"]):
            post(proxy.urls["ledger"], rpc_call(tool, meta=STATELESS, room=room), **signed)
        fetch(proxy.urls["shop"] + "/orders/17", headers=signed).read()
        query = start_prometheus(home, urlsplit(proxy.url).netloc)

        assert [fetch(proxy.url + PATH, headers=given).status for given in ({}, {"calltape-token": "x"})] == [401, 401]
        assert fetch(proxy.url + PATH, {}, signed).status == 405
        assert EMAIL.encode() not in fetch(f"{proxy.url}{PATH}?job=1", headers=signed).read()
        by_outcome = query("sum by (calltape_service, calltape_call_outcome) (calltape_calls_total)")
        counts = {(labels["calltape_service"], labels["calltape_call_outcome"]): n for labels, n in by_outcome}
        assert counts == {("ledger", "ok"): 4, ("ledger", "denied"): 1, ("shop", "ok"): 1}
        by_tool = {labels["gen_ai_tool_name"]: n for labels, n in query("mcp_client_operation_duration_seconds_count")}
        assert (by_tool["book"], by_tool[ODD_NAME]) == (2, 1)
        [(labels, median)] = query("histogram_quantile(0.5, http_client_request_duration_seconds_bucket)")
        assert (labels["url_template"], 0 < median < 300) == ("/orders/{id}", True)
        assert [query(name)[0][1] for name in ("calltape_tape_writable", "calltape_open_holds")] == [1, 0]
    assert len(shop.seen) == 1


def test_a_forward_proxy_counts_a_turn_and_leaves_other_origins_paths_alone(home, web):
    provider, other = web(lambda body: "Hello.", Provider), web()
    with calltape.Workspace(home.tape).forward_proxy() as server:
        turn = {"model": "claude", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
        assert Client(server).send(f"{provider.url}/v1/messages", turn)[0] == 200
        assert json.loads(Client(server).send(other.url + PATH)[1]) == {"path": PATH}

        def scrape():
            families = text_string_to_metric_families(fetch(server.url + PATH).read().decode())
            samples = [sample for family in families for sample in family.samples]
            return [one for one in samples if one.name == "gen_ai_client_inference_usage_input_tokens_total"]

        [tokens] = eventually(scrape)
    assert (tokens.value, tokens.labels["gen_ai_provider_name"]) == (TOKENS_IN, "anthropic")


def test_series_are_bounded_and_no_call_goes_uncounted():
    totals, chance = metrics.Metrics(), random.Random(1)

    def add(service, name, code=None):
        labels = Labels("mcp", Peer(service), name, "error" if code else "ok", "read", code)
        fields = {"session": "s", "task": "t", "label": None, "has_task_span": False}
        totals.add(Operation(labels=labels, started=0, seconds=0.1 + chance.random() * 400, **fields))

    def series():
        return totals.collect()[conventions.DURATIONS["mcp"]]

    for n in range(2000):
        add("noisy", f"tool{n}", chance.choice([None, str(n)]))
    add("quiet", "x" * 400)
    add("quiet", "book")
    assert len(series()) <= metrics.MAX_SERIES_PER_SERVICE + 4
    assert [point.attributes["gen_ai.tool.name"] for point in series()[-2:]] == [metrics.OTHER, "book"]
    for n in range(3000):
        add(f"host{n}", "get")
    assert len(series()) <= metrics.MAX_SERIES + 2
    assert sum(sum(point.buckets) for point in series()) == 5002
    assert sum(point.value for point in totals.collect()[conventions.CALLS]) == 5002
