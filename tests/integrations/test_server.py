"""`rewardsmith serve`, as a real process on loopback, and its URL as a reward."""

import contextlib
import http.client
import json
import os
import pickle
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from PIL import Image

from rewardsmith import Group, InputError, Rollout, Score, Task, load_reward, load_tasks
from rewardsmith.core.content import Media

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

TOKEN = "only-for-this-test"
JSON = {"Content-Type": "application/json"}
SOURCE = """
import os, pathlib, time
from rewardsmith import Reward, Score

class Echo(Reward):
    is_relative = True

    def score_groups(self, groups):
        return [[self.judge(group, rollout) for rollout in group.rollouts] for group in groups]

    def judge(self, group, rollout):
        while rollout.text == "hang":
            time.sleep(1)
        parts = {"siblings": len(group.rollouts), "tokens": len(rollout.token_ids),
                 "cut": rollout.truncated, "level": group.task.fields.get("level", 0)}
        return Score.of(rollout.text == group.task.reference, answer=rollout.text, parts=parts)

def held(response):
    pathlib.Path(response + ".started").touch()
    while not os.path.exists(response):
        time.sleep(0.02)
    return 1
"""


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    def post(self, route, **arguments):
        return httpx.post(self.url + route, timeout=60, trust_env=False, **arguments)

    def get(self, route):
        return httpx.get(self.url + route, timeout=60, trust_env=False)


@contextlib.contextmanager
def serving(folder, name, *settings, token=""):
    (folder / "mine.py").write_text(SOURCE)
    command = [sys.executable, "-m", "rewardsmith", "serve", "--port", "0", "--json"]
    reward = name if name == "sql" else f"{folder}/mine.py:{name}"
    command += ["--reward", reward, *(f"--set={s}" for s in settings)]
    environment = {**os.environ, "REWARDSMITH_TOKEN": token}
    log = folder / "server.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as process,
    ):
        try:
            yield Server(json.loads(process.stdout.readline())["url"], process, log)
        finally:
            process.terminate()
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = ("max_request_bytes=200000", "max_response_bytes=1000", "upload_timeout=2")
    limits += ("max_pixels=99",)
    with serving(tmp_path_factory.mktemp("open"), "Echo", "timeout=1", *limits) as running:
        yield running


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = ("reward.timeout=60", "max_pending_requests=1")
    with serving(tmp_path_factory.mktemp("guarded"), "held", *settings, token=TOKEN) as running:
        yield running


def rows(*responses):
    return {"rows": [{"response": text, "reference": 4, "level": 2} for text in responses]}


def test_a_batch_is_scored_in_order_and_a_bad_row_costs_only_itself(server):
    body = json.dumps(rows("4", "hang", "x" * 1001, "half \ud83d", "4"))
    scores = server.post("/score", content=body, headers=JSON).json()["scores"]
    assert [score["value"] for score in scores] == [1, None, None, 0, 1]
    assert "timed out" in scores[1]["reason"]
    assert "larger than 1,000 bytes" in scores[2]["reason"]
    assert scores[3]["answer"] == "half \ud83d"
    assert scores[4]["parts"] == {"siblings": 1, "tokens": 0, "cut": 0, "level": 2}


@pytest.mark.parametrize(("side", "status"), [(9, 200), (10, 422)])
def test_an_image_past_the_limit_is_refused(server, side, status):
    part = {"type": "image", "image": Media("image", Image.new("RGB", (side, side))).data_url}
    for column in ({"prompt": [{"role": "user", "content": [part]}]}, {"chart": part}):
        [row] = rows("4")["rows"]
        assert server.post("/score", json={"rows": [row | column]}).status_code == status


def test_openrlhf_route(server):
    request = {"query": ["Say 4: 4</s>", "Say 4: ", "4"], "prompts": ["Say 4: "] * 3}
    assert server.post("/get_reward", json={**request, "labels": ["4"] * 3}).json() == {
        "rewards": [1, 0, 0],
        "scores": [1, 0, 0],
        "extra_logs": {"acc": [1, 0, 0], "unscorable": [0, 0, 0], "error": [0, 0, 1]},
    }


def test_health_and_openapi(server):
    assert server.get("/health").json() == {"status": "ok"}
    assert server.get("/docs").status_code == 200
    assert {"/score", "/get_reward"} <= server.get("/openapi.json").json()["paths"].keys()


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/score", b"{", 422),
        ("/score", b"", 422),
        ("/score", b'{"\xff": 1}', 400),
        ("/score", b"[" * 100_000, 400),
        ("/score", b'{"rows": [{"reference": "4"}]}', 422),
        ("/score", b'{"rows": [], "reward": "mine.py:held"}', 422),
        ("/score", json.dumps({"rows": [{"response": ""}] * 10_001}).encode(), 422),
        ("/score", b" " * 200_001, 413),
        ("/get_reward", b'{"query": ["a"], "prompts": []}', 422),
        ("/get_reward", b'{"query": ["a"], "labels": ["a"]}', 422),
    ],
    ids=range(10),
)
def test_bad_requests_get_a_short_refusal(server, route, body, status):
    reply = server.post(route, content=body, headers=JSON)
    assert reply.status_code == status
    assert 0 < len(reply.json()["detail"]) < 200


def test_a_body_of_unstated_size_or_type_is_refused_too(server):
    chunks = (b" " * 50_000 for _ in range(5))
    assert server.post("/score", content=chunks, headers=JSON).status_code == 413
    assert server.post("/score", content=json.dumps(rows("4"))).status_code == 415


@pytest.mark.parametrize(("promised", "status"), [(10**9, 413), (100, 408)])
def test_a_body_that_never_comes_is_not_waited_for(server, promised, status):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    with contextlib.closing(connection):
        connection.request("POST", "/score", headers={**JSON, "Content-Length": str(promised)})
        assert connection.getresponse().status == status


def test_a_url_is_a_reward_that_keeps_groups_and_columns(server):
    rollouts = (Rollout("4", token_ids=(1, 2), stop_reason="length"), Rollout("5"))
    # Together the tasks are larger than one request may be.
    tasks = [Task("?" * 9000, "4", fields={"level": n, "file": Path()}) for n in range(40)]
    with pickle.loads(pickle.dumps(load_reward(server.url))) as reward:
        assert reward.columns == {"reference"}
        scores = reward.score_groups([Group(task, rollouts) for task in tasks])
    assert scores == [
        [
            Score.of(1, answer="4", parts={"siblings": 2, "tokens": 2, "cut": 1, "level": n}),
            Score.of(0, answer="5", parts={"siblings": 2, "tokens": 0, "cut": 0, "level": n}),
        ]
        for n in range(40)
    ]


def test_a_served_reward_that_compares_responses_gets_a_files_rows_as_groups(server, cli, tmp_path):
    file, out = tmp_path / "answers.jsonl", tmp_path / "scores.jsonl"
    lines = (json.dumps({"prompt": prompt, "response": "4", "reference": "4"}) for prompt in "aba")
    file.write_text("\n".join(lines))
    cli("score", file, "--reward", server.url, "--out", out, "--set", "details=true")
    scored = map(json.loads, out.read_text().splitlines())
    assert [row["parts"]["siblings"] for row in scored] == [2, 1, 2]


def test_a_model_is_shown_the_tables_of_a_served_database(server, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.sqlite")) as database:
        database.execute("CREATE TABLE orders (total INT)")
    row = {"prompt": "How many?", "reference": "SELECT COUNT(*) FROM orders", "db_id": "shop"}
    with (
        serving(tmp_path, "sql", f"reward.database={tmp_path}") as served,
        load_reward(served.url) as reward,
    ):
        [task] = load_tasks([row], reward=reward)
        assert task.question.startswith("CREATE TABLE orders (total INT);")
        with pytest.raises(InputError, match="absent"):
            load_tasks([row | {"db_id": "absent"}], reward=reward)
    assert not server.get("/info").json()["has_context"]


def test_the_token_is_needed_and_never_shown(guarded, tmp_path, monkeypatch):
    request = {"query": [f"Q {tmp_path}"], "prompts": ["Q "]}
    assert guarded.get("/health").status_code == 200
    assert guarded.post("/score", json=rows()).status_code == 401
    assert guarded.post(f"/score?token={TOKEN}", json=rows()).status_code == 401
    assert guarded.post("/get_reward?token=wröng", json=request).status_code == 401
    assert guarded.post(f"/get_reward?token={TOKEN}", json=request).json()["rewards"] == [1]

    monkeypatch.setenv("REWARDSMITH_TOKEN", "wrong")
    with pytest.raises(InputError, match="wants a token"):
        load_reward(guarded.url)
    with pytest.raises(InputError, match="REWARDSMITH_TOKEN") as refusal:
        load_reward(f"{guarded.url}/get_reward?token={TOKEN}")
    monkeypatch.setenv("REWARDSMITH_TOKEN", TOKEN)
    with load_reward(guarded.url) as reward:
        assert reward.score(str(tmp_path)).value == 1
        shown = [pickle.dumps(reward), guarded.log.read_text(), refusal.value]
    assert not any(TOKEN in str(text) for text in shown)


def test_overload_gets_429_and_the_client_waits_its_turn(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_TOKEN", TOKEN)
    release = tmp_path / "release"
    with load_reward(guarded.url, retries=0) as reward, ThreadPoolExecutor() as threads:
        first = threads.submit(reward.score, str(release))
        while not (first.done() or release.with_suffix(".started").exists()):
            time.sleep(0.02)
        second = threads.submit(reward.score, str(release))
        refused = guarded.post("/score", json=rows(), headers={"Authorization": f"Bearer {TOKEN}"})
        health = guarded.get("/health")
        release.touch()
        assert (first.result().value, second.result().value) == (1, 1)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert health.status_code == 200


def test_after_the_server_stops_rows_are_errors_and_not_zeros(tmp_path):
    with serving(tmp_path, "Echo") as running, load_reward(running.url, retries=1) as reward:
        assert reward.score("4", "4").value == 1
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(60) == 0
        score = reward.score("4", "4")
        assert (score.status, score.value) == ("error", None)
        with pytest.raises(InputError, match="does not answer"):
            load_reward(running.url, retries=0)


def test_ctrl_c_does_not_wait_for_a_hang(tmp_path):
    with serving(tmp_path, "held", "timeout=600") as running, ThreadPoolExecutor() as threads:
        pending = threads.submit(running.post, "/score", json=rows(str(tmp_path / "never")))
        while not (pending.done() or (tmp_path / "never.started").exists()):
            time.sleep(0.02)
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(60) == 0
        assert pending.result().status_code == 503


def test_a_taken_port_gets_one_message(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("serve", "--port", taken.getsockname()[1])
    assert outcome.code == 2
    assert outcome.err.endswith("Address already in use\n")


@pytest.mark.parametrize(
    ("token", "flags", "listens"),
    [("", (), False), (TOKEN, (), True), ("", ("--allow-unauthenticated",), True)],
)
def test_other_addresses_need_a_token_or_an_opt_out(cli, monkeypatch, token, flags, listens):
    def pretend(address, **options):
        raise OSError(0, "reached the socket")

    monkeypatch.setattr(socket, "create_server", pretend)
    monkeypatch.setenv("REWARDSMITH_TOKEN", token)
    outcome = cli("serve", "--host", "0.0.0.0", *flags)
    assert outcome.code == 2
    assert ("reached the socket" if listens else "REWARDSMITH_TOKEN") in outcome.err
