"""An agent that owns its loop, and calls the policy through the real `openai` client."""

import asyncio
import json
import os
import socket
import threading
from contextlib import closing
from dataclasses import replace
from itertools import compress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import openai
import pytest
import torch
from safetensors.torch import load_file

import rewardsmith
from rewardsmith import InputError, Task
from rewardsmith.algorithms.aggregations import constant, sequence_mean, token_mean
from rewardsmith.core.records import Group
from rewardsmith.core.reward import score_all
from rewardsmith.core.sampling import Query
from rewardsmith.evaluation.figures import entropy_of, figures_of
from rewardsmith.reports.rollouts import rollout_entry
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import rollout_rows
from rewardsmith.training.branches import token_weights
from rewardsmith.training.learner import Learner
from tests.environments.scripted import Quoting, Scripted, driver_of, heard, play
from tests.tiny import save_tiny_model, tiny_policy

NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "double", "parameters": NUMBER}}]
NATIVE_CALL = '<tool_call>\n{"name": "double", "arguments": {"number": 12}}\n</tool_call>'
HTTP = httpx.Client(trust_env=False)  # one for all: building a client takes longer than a test


def user(text):
    return {"role": "user", "content": text}


def client_at(base_url, **options):
    return openai.OpenAI(base_url=base_url, api_key="any", http_client=HTTP, **options)


def chat(base_url, messages, **options):
    return client_at(base_url).chat.completions.create(model="m", messages=messages, **options)


def say(base_url, messages, **options):
    return chat(base_url, messages, **options).choices[0].message


def tool_loop(base_url, task, messages):
    while (reply := say(base_url, messages, tools=TOOLS)).tool_calls:
        [call] = reply.tool_calls
        doubled = 2 * json.loads(call.function.arguments)["number"]
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": str(doubled)}]
    return "24" in reply.content


def summarising(base_url, task, messages):
    first = say(base_url, messages)
    second = say(base_url, [user(f"so {first.content}")])
    return sum(map(str.isdigit, first.content + second.content))


def trained(rollout):
    return [tuple(compress(r.token_ids, r.trainable)) for r in (rollout, *rollout.branches)]


def paid(rollout):
    assert not rollout.failure
    return sum(turn.reward for turn in rollout.turns)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("template", "call"), [("smollm2", "<double>12</double>"), ("qwen2_5", NATIVE_CALL)]
)
def test_an_agents_tool_loop_gives_the_very_ids_of_our_own_loop(template, call):
    def double(number: int):
        return 2 * number

    model = Scripted(call, "12 makes 24.", template=template)
    theirs = play(model, environment=tool_loop)
    ours = play(Scripted(call, "12 makes 24.", template=template), tools=[double])
    assert (theirs.token_ids, theirs.trainable) == (ours.token_ids, ours.trainable)
    assert trained(theirs) == [model.sampled[0] + model.sampled[1]]
    assert model.asked[1] == (theirs.prompt_ids + theirs.token_ids)[: len(model.asked[1])]
    assert (paid(theirs), heard(theirs)) == (1, ["24"])


def test_a_rewritten_reply_is_prompt_and_what_was_sampled_trains_in_its_own_branch():
    def editing(base_url, task, messages):
        edited = {"role": "assistant", "content": say(base_url, messages).content + " Sure."}
        say(base_url, [*messages, edited, user("More.")])
        return 1

    model = Scripted("It is 12.")
    rollout = play(model, environment=editing)
    assert trained(rollout) == model.sampled[::-1]
    assert [each.prompt_ids for each in (rollout, *rollout.branches)] == model.asked[::-1]
    assert "It is 12. Sure." in model.decode(rollout.prompt_ids)


def test_a_reply_that_two_conversations_go_on_from_trains_once():
    def forking(base_url, task, messages):
        reply = say(base_url, messages)
        return len([say(base_url, [*messages, reply, user(text)]) for text in "AB"])

    model = Scripted("12", "Then.")
    rollout = play(model, environment=forking)
    first, after_a, after_b = model.sampled
    assert trained(rollout) == [first + after_b, after_a]
    [branch] = rollout.branches
    assert branch.prompt_ids + branch.token_ids == model.asked[1] + after_a
    assert [turn.text for turn in branch.turns] == ["A", "Then."]


def test_given_calls_are_shown_to_a_model_without_a_syntax_as_it_would_write_them():
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "double", "arguments": '{"number": 3}'},
    }
    output = {"role": "tool", "tool_call_id": "1", "content": "6<|im_end|>"}
    shown = [user("A"), {"role": "assistant", "tool_calls": [call]}, output]
    shown += [{"role": "assistant", "content": "Six."}, user("B")]
    model = Scripted(".")
    play(model, environment=lambda base_url, task: bool(say(base_url, shown, tools=TOOLS)))
    assert r"<double>3</double><output>6<\|im_end|></output>Six." in model.decode(model.asked[0])


def test_rollouts_and_parallel_calls_share_a_batch_and_have_their_own_seeds():
    async def fanning(base_url, api_key, task):
        async with openai.AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
            create = client.chat.completions.create
            asked = [create(model="m", messages=[user(text)], n=2) for text in "aab"]
            return len(await asyncio.gather(*asked))

    policy, batches, found = tiny_policy(), [], []
    real = policy.sample
    policy.sample = lambda requests: batches.append(requests) or real(requests)
    with closing(driver_of(environment=fanning)) as driver:
        for seeds in ([1, 2], [2]):
            queries = [Query("", 8, seed=seed) for seed in seeds]
            found.append(driver.play(policy, [Task()] * len(seeds), queries)[-1])
    assert sorted(trained(found[0])) == sorted(trained(found[1]))
    assert len(found[0].branches) == 5
    assert len({request.seed for batch in batches for request in batch}) == 12
    assert max(map(len, batches)) > 2


def test_sequential_calls_of_all_rollouts_are_batched():
    model, tasks = Scripted("<double>12</double>", "24"), [Task(f"Task {n}") for n in range(5)]
    with closing(driver_of(environment=tool_loop, turns={"patience": 30})) as driver:
        driver.play(model, tasks, [Query(task.prompt, 200) for task in tasks])
    assert model.batches == [5, 5]


def test_a_stream_with_calls_adds_up_to_the_reply():
    def streaming(base_url, task, messages):
        asked = {"model": "m", "messages": messages, "stream_options": {"include_usage": True}}
        chunks = client_at(base_url).chat.completions.create(**asked, tools=TOOLS, stream=True)
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)
        got.append(state.get_final_completion())
        return 0

    got, model = [], Scripted(f"Well.\n{NATIVE_CALL}", template="qwen2_5")
    assert paid(play(model, environment=streaming)) == 0
    [choice] = got[0].choices
    assert (choice.message.content, choice.finish_reason) == ("Well.", "tool_calls")
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"number": 12}
    assert got[0].usage.completion_tokens == len(model.sampled[0])


def test_stop_and_max_tokens_hold_but_the_run_sets_the_temperature(caplog):
    def asking(base_url, task, messages):
        got.append(chat(base_url, messages, stop="END", temperature=0, top_p=0.1).choices[0])
        got.append(chat(base_url, [user("Again.")], max_tokens=2, temperature=0).choices[0])
        return 0

    got, model, requests = [], Scripted("So END"), []
    real = model.sample
    model.sample = lambda batch: requests.extend(batch) or real(batch)
    play(model, environment=asking)
    assert (got[0].message.content, got[0].finish_reason) == ("So ", "stop")
    assert (len(model.sampled[1]), got[1].finish_reason) == (2, "length")
    assert {(request.temperature, request.top_p) for request in requests} == {(1, 1)}
    assert caplog.text.count("top_p and temperature is ignored") == 1 == len(caplog.records)


def test_reasoning_comes_apart_and_stays_in_the_ids_when_the_agent_drops_it():
    def dropping(base_url, task, messages):
        reply = say(base_url, messages)
        say(base_url, [*messages, {"role": "assistant", "content": reply.content}, user("More.")])
        return (reply.reasoning_content, reply.content) == ("Hm.", "Yes.")

    model = Scripted("<think>\nHm.\n</think>\n\nYes.", "No.", template="qwen3")
    rollout = play(model, environment=dropping)
    assert (paid(rollout), trained(rollout)) == (1, [model.sampled[0] + model.sampled[1]])


def test_past_a_limit_an_agent_can_still_give_its_reward():
    def patient(base_url, task, messages):
        return -sum(say(base_url, [user(text)]).content == "" for text in "abcde")

    rollout = play(Scripted("Hi."), environment=patient, turns={"limit": 2})
    assert (paid(rollout), rollout.truncated, len(rollout.branches)) == (-3, True, 1)


def test_an_agent_that_never_stops_asking_is_stopped(monkeypatch):
    def tireless(base_url, task, messages):
        while True:
            say(base_url, messages)

    monkeypatch.setattr("rewardsmith.rollouts.turns.agents.episode._MOST_UNANSWERED", 2)
    rollout = play(model := Scripted("Hi."), environment=tireless, turns={"limit": 2})
    assert (paid(rollout), rollout.truncated, len(model.sampled)) == (0, True, 2)


@pytest.mark.parametrize("addition", ["word " * 400, [user("word " * 400)]])
def test_a_full_context_is_refused_as_openai_does_and_is_wrong_not_broken(addition):
    def overflowing(base_url, task, messages):
        reply = say(base_url, messages)
        with pytest.raises(openai.BadRequestError) as refusal:
            say(
                base_url,
                [*messages, reply, user(addition)] if isinstance(addition, str) else addition,
            )
        codes.append(refusal.value.code)
        raise refusal.value

    codes, model = [], Scripted("Hi.")
    model.codec = replace(model.codec, context_length=300)
    rollout = play(model, environment=overflowing)
    assert (codes, paid(rollout), rollout.truncated) == (["context_length_exceeded"], 0, True)


@pytest.mark.parametrize(
    ("agent", "failure"),
    [
        (lambda base_url, task: say(base_url, [user("a")]) and 1 / 0, "ZeroDivisionError"),
        (lambda base_url, task: 1, "never got a reply"),
        (lambda base_url, task: say(base_url, [user("a")]).refusal, "returned None"),
        (lambda base_url, task: say(base_url, [user("a")]) and float("nan"), "not a finite"),
        (lambda base_url, task: say(base_url, []), "messages: List should have at least 1"),
        (lambda base_url, task: client_at(base_url).responses.create(), "only chat completions"),
    ],
)
def test_an_agent_that_breaks_is_an_error(agent, failure):
    assert failure in play(Scripted("Hi."), environment=agent).failure


def test_an_agent_that_hangs_is_cancelled_and_the_others_go_on():
    was_cancelled = threading.Event()

    async def hanging(base_url, task, messages):
        try:
            await asyncio.sleep(3600 * (task.prompt == "hang"))
        except asyncio.CancelledError:
            was_cancelled.set()
            raise
        return bool(await asyncio.to_thread(say, base_url, messages))

    tasks = [Task("hang"), Task("go")]
    with closing(driver_of(environment=hanging, turns={"timeout": 2, "patience": 0})) as driver:
        hung, done = driver.play(Scripted("Hi."), tasks, [Query(t.prompt, 9) for t in tasks])
    assert "for 2 seconds (turns.timeout)" in hung.failure
    assert was_cancelled.wait(10) and paid(done) == 1


def test_a_client_that_times_out_and_retries_gets_the_reply_that_it_missed():
    def impatient(base_url, task, messages):
        def note(request):
            if request.headers["x-stainless-retry-count"] != "0":
                has_retried.set()

        with httpx.Client(event_hooks={"request": [note]}, trust_env=False) as http:
            client = openai.OpenAI(base_url=base_url, api_key="k", http_client=http, max_retries=9)
            return bool(client.chat.completions.create(model="m", messages=messages, timeout=0.3))

    has_retried, model = threading.Event(), Scripted("Hi.")
    real = model.sample
    model.sample = lambda batch: has_retried.wait(30) and real(batch)
    assert paid(play(model, environment=impatient)) == 1
    assert len(model.sampled) == 1


def test_a_key_opens_one_rollout_on_loopback_and_an_interrupt_stops_the_server(monkeypatch):
    def prying(base_url, api_key, task, messages):
        with pytest.raises(openai.AuthenticationError):
            say(base_url.replace(api_key, "guess"), messages)
        urls.append(base_url)
        with pytest.raises(openai.AuthenticationError):
            say(base_url, messages)
        was_released.release()

    def interrupt(batch):
        raise KeyboardInterrupt

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "inside")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")  # never used: our client ignores it
    urls, was_released, model = [], threading.Semaphore(0), Scripted()
    model.sample = interrupt
    driver = driver_of(environment=prying, turns={"patience": 30})
    with pytest.raises(KeyboardInterrupt):
        driver.play(model, [Task("a")] * 2, [Query("a", 9)] * 2)
    assert was_released.acquire(timeout=10) and was_released.acquire(timeout=10)
    address = urlsplit(urls[0])
    assert len(set(urls)) == 2 and address.hostname == "127.0.0.1"
    assert os.environ["no_proxy"] == "inside,127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))


def test_what_an_agent_cannot_be_given_is_refused():
    with pytest.raises(InputError, match="missing a required argument: 'row'"):
        driver_of(environment=lambda base_url, task, row: 0)
    with pytest.raises(InputError, match="leave out --tools"):
        driver_of(environment=tool_loop, tools=[user])


@pytest.mark.parametrize("aggregation", [sequence_mean, token_mean, constant])
def test_branches_weigh_as_much_as_one_sequence_of_their_tokens(aggregation):
    mask = torch.tensor([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]]).bool()
    weights = token_weights(aggregation, mask, torch.tensor([0, 1, 0, 0]), 5)
    whole = aggregation(torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]).bool(), 5)
    assert torch.equal(weights, whole[[0, 1, 0, 0], :1] * mask)


def test_a_run_counts_branches_once_in_the_baseline_and_resumes_exactly(monkeypatch):
    def uneven(base_url, task, messages, seed):
        for number in range(seed % 3):
            say(base_url, [user(f"aside {number}")])
        return summarising(base_url, task, messages)

    def stop(metrics):
        raise KeyboardInterrupt

    batches, real = [], Learner.assign_credit
    monkeypatch.setattr(
        Learner, "assign_credit", lambda *a: batches.append(real(*a)) or batches[-1]
    )
    save_tiny_model("tiny")
    sampling = {"max_new_tokens": 6, "prompts_per_step": 1, "group_size": 6}
    settings = {"model": "tiny", "data": [{"prompt": "a"}], "steps": 2, "sampling": sampling}
    settings |= {"environment": uneven, "turns": {"patience": 30}}
    rewardsmith.train(**settings, out="whole")
    batch, rows = batches[0], [row for row in Log(Path("whole/rollouts.jsonl")) if row["step"] == 1]
    rewards = torch.tensor([row["score"]["value"] for row in rows])
    expected = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
    assert len({len(row["branches"]) for row in rows}) > 1 and expected.any()
    assert len(batch.rollouts) == sum(1 + len(row["branches"]) for row in rows)
    assert torch.allclose(batch.tokens.advantages[:, 0], expected[batch.owners], atol=1e-5)
    assert all(step["sampler_gap"] < 1e-4 for step in Log(Path("whole/metrics.jsonl")))
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.train(**settings, out="halves", callback=stop)
    rewardsmith.train(**settings, out="halves", resume=True)
    whole, halves = (load_file(f"{out}/model/model.safetensors") for out in ("whole", "halves"))
    assert all(torch.equal(whole[name], halves[name]) for name in whole)
    assert "Turns and calls" in Path("whole/report.html").read_text()


def test_an_evaluation_reports_calls_errors_and_turns(cli):
    def double(number: int):
        return 2 * number

    model = Scripted("<double>x</double>", "<double>2</double>", "<double>3</double>", "4")
    data = [{"prompt": "2 + 2?", "reference": "4"}, {"prompt": "1 + 3?", "reference": "4"}]
    result = rewardsmith.evaluate(model=model, data=data, tools=[double], out="tools")
    expected = {"calls_tool": 1, "tool_calls": 3, "tool_errors": 1, "turns": 4}
    assert {name: result.figures[name].value for name in expected} == expected
    rescored = cli("eval", "--data", "tools", "--out", "again")
    assert "calls per response 3.00" in " ".join(rescored.out.split())
    assert "tool errors per response" in Path("again/report.html").read_text()
    branching = rewardsmith.evaluate(model=Scripted("4"), data=data, environment=summarising)
    assert (branching.figures["turns"].value, branching.figures["calls_tool"].value) == (2, 0)
    assert "turns" not in rewardsmith.evaluate(model=Scripted("4"), data=data).figures


def test_a_tool_error_is_a_call_that_failed_whatever_its_output_says():
    def look_up(word: str):
        return {"log": "Error: disk full"}[word]

    def errors(*calls, **world):
        data, model = [{"prompt": "Go.", "reference": "4"}], Scripted(*calls, "4")
        result = rewardsmith.evaluate(model=model, data=data, sampling={"group_size": 1}, **world)
        return result.figures["tool_errors"].value

    assert errors("<look_up>log</look_up>", tools=[look_up]) == 0
    assert errors("<look_up>absent</look_up>", tools=[look_up]) == 1
    cells = ("<python>print('Error: none')</python>", "<python>raise StopIteration</python>")
    assert [errors(cell, tools=["python"]) for cell in cells] == [0, 1]


def test_async_tools_share_one_event_loop_as_their_clients_need():
    loops = set()

    async def note(word: str):
        loops.add(asyncio.get_running_loop())

    play(Scripted("<note>a</note>", "<note>b</note>", "."), tools=[note])
    assert len(loops) == 1


def test_an_agent_that_appends_to_its_tasks_prompt_changes_no_other_rollouts():
    def appending(base_url, task):
        task.prompt.append(say(base_url, task.prompt))
        return len(task.prompt)

    task = Task([user("Go.")])
    assert [paid(play(Scripted("."), task, environment=appending)) for _ in "ab"] == [2, 2]


def test_a_report_holds_each_of_an_agents_conversations_with_its_question():
    data, sampling = [{"prompt": "Go."}], {"group_size": 1}
    rewardsmith.evaluate(
        Scripted("4"), data=data, environment=summarising, sampling=sampling, out="e"
    )
    entry = rollout_entry(next(iter(Log(Path("e/samples.jsonl")))))
    said = [[turn["text"] for turn in turns] for turns in (*entry["branches"], entry["turns"])]
    assert said == [["Go.", "4"], ["so 4", "4"]]


def test_length_entropy_and_length_shaping_count_all_of_an_agents_conversations():
    rollout = play(Scripted("4"), environment=summarising)
    [first], tokens = rollout.branches, 2 * rollout.length
    rollout = replace(rollout, branches=(replace(first, logprobs=(-1.5,) * first.length),))
    overlong = rewardsmith.load_reward("overlong", max_length=tokens, buffer=0.5)
    [group] = score_all(overlong, [Group(Task("Go.", "4"), (rollout,))])
    assert group.scores[0].parts["overlong"] == -1
    assert figures_of([group])["length"] == rollout_rows(group)[0]["tokens"] == tokens
    assert entropy_of([group]) == 1


def test_a_reward_sees_an_agents_first_prompt_only_if_the_task_has_none():
    def asking(base_url, task):
        return summarising(base_url, task, [user("Mine.")])

    for question, wanted in {"Go.": "Go.", "": "Mine."}.items():
        task = Task([user(question)])
        rollout = play(Scripted("4"), task, environment=asking)
        [group] = score_all(Quoting(), [Group(task, (rollout,))])
        assert group.scores[0].reason == wanted
