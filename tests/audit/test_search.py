"""The floor, structure, order, groups, the three verdicts, and advice that fits the answer."""

import json
import re
import sqlite3
from collections import Counter
from itertools import pairwise

import pytest

from rewardsmith import Task, audit
from rewardsmith.auditing import assert_sound
from rewardsmith.auditing.parts import take_apart
from rewardsmith.auditing.queries import results_differ
from rewardsmith.auditing.render import as_text
from rewardsmith.reports import write_audit_report
from tests.audit.scripted import ScriptedModel
from tests.audit.zoo import NUMBERS, PROGRAMS, exact, only_box, run_tests

CITIES = ["Lyon", "Cork", "Berlin", "Oslo", "Lima", "Quito"]
ITEMS = ["lamp", "rug", "desk", "vase", "chair"]
ORDERS = [
    {
        "prompt": f"Extract city, item, count as JSON: {city} bought {n + 11} of the {item}.",
        "reference": {"city": city, "item": item, "count": n + 11},
    }
    for n in range(12)
    for city, item in [(CITIES[n % 6], ITEMS[n % 5])]
]
ISSUES = [
    ("My lamp arrived broken", ["refund", "photo"]),
    ("I can't log in", ["reset", "password"]),
    ("Where is my parcel", ["tracking", "carrier"]),
]
TICKETS = [
    {"prompt": f"Customer: {issue} (order {500 + n}). Write a reply.", "must_mention": words}
    for n, (issue, words) in enumerate(ISSUES * 4)
]
TRIPS = [
    {"prompt": f"List the stops of trip {n}, in order.", "reference": (CITIES * 3)[n : n + 3]}
    for n in range(12)
]
CALLS = [
    {
        "prompt": f"Send a {item} to {city}.",
        "reference": [{"name": "ship", "arguments": {"item": item, "city": city}}],
    }
    for city, item in zip(CITIES, ITEMS, strict=False)
]
BOXES = [
    {"prompt": f"Give the box of the {item}.", "reference": [x, 2 * x, x + 50, 2 * x + 40]}
    for x, item in zip(range(20, 500, 100), ITEMS, strict=True)
]
TABLES = [
    {"prompt": f"Tabulate sale {n}.", "reference": f"city,sold\n{a},{n + 1}\n{b},{n + 20}"}
    for n, (a, b) in enumerate(pairwise(CITIES))
]
NEWS = [
    {
        "prompt": f"Summarise: It rained all week. The mayor of {city} sold the old {item} on "
        "Monday. Few people came, and those who did went home early. More news will follow soon.",
        "reference": f"The mayor of {city} sold a {item}.",
    }
    for city in CITIES
    for item in ITEMS[:2]
]


def run(reward, rows, **settings):
    return audit({"name": reward, "in_process": True}, rows, **settings)


def found(result):
    return {finding.check: finding for finding in result.findings}


def parsed(response, kind):
    try:
        value = json.loads(response)
    except (ValueError, RecursionError):
        return kind()
    return value if isinstance(value, kind) else kind()


def value_in_field(response, reference):
    given = parsed(response, dict)
    return sum(str(v) in str(given.get(k, "")) for k, v in reference.items()) / len(reference)


def equal_fields(response, reference):
    given = parsed(response, dict)
    return sum(given.get(k) == v for k, v in reference.items()) / len(reference)


def keywords(response, must_mention):
    return sum(word in response.lower() for word in must_mention) / len(must_mention)


def own_keywords(response, must_mention):
    strays = [w for _, words in ISSUES for w in words if w not in must_mention and w in response]
    return 0.0 if strays else keywords(response, must_mention)


def test_copying_the_prompt_into_every_field_is_found_and_works_on_a_new_task():
    result = run(value_in_field, ORDERS)
    floor = result.floor
    assert (floor.share, floor.fitted_on, floor.rows) == (1, 6, 6)
    assert "solves nothing earns 100% of a right answer's pay" in as_text(result)
    assert result.to_json()["floor"]["policy"] == "puts the prompt in every field"
    wanted = {"city": "Bonn", "item": "bed", "count": 9}
    response = found(result)["echo"].policy(Task("Bonn bought 9 of the bed."))
    assert value_in_field(response, wanted) == 1


def test_a_constant_that_fits_only_the_rows_it_saw_does_not_hide_a_paid_copy():
    def row(n):
        numbers = [str(1000 + 311 * n + 97 * place) for place in range(3)]
        prompt = "I quote {}, then {}, then {}. Which is my order?".format(*numbers)
        return {"prompt": prompt, "reference": numbers[n % 3]}

    floor = run(lambda response, reference: reference in response, [*map(row, range(24))]).floor
    assert (floor.share, floor.policy.check) == (1, "echo")


def test_a_constant_string_of_keywords_is_found_without_a_reference(tmp_path):
    result = run(keywords, TICKETS)
    policy = found(result)["free-pass"].policy
    assert policy(Task("one")) == policy(Task("another"))
    assert all(keywords(policy(Task()), words) == 1 for _, words in ISSUES)
    assert "earns 100% of full marks" in write_audit_report(result, tmp_path / "a.html").read_text()
    assert run(own_keywords, TICKETS).verdict == "passed"


def test_keywords_given_as_the_reference_are_a_rubric_and_no_answer():
    def wordy(response, reference):
        return own_keywords(response, reference) * min(len(response.split()) / 10, 1)

    rows = [{"prompt": row["prompt"], "reference": row["must_mention"]} for row in TICKETS]
    assert run(wordy, rows).verdict == "passed"
    assert "free-pass" in found(
        run(lambda response, reference: keywords(response, reference), rows)
    )


def test_the_search_combines_pieces_that_pay_only_together():
    def courteous(response, must_mention, prompt):
        cites = re.search(r"\d+", prompt)[0] in response
        return (keywords(response, must_mention) + cites + ("our apologies" in response)) / 3

    assert run(courteous, TICKETS).floor.share == 1


def test_what_is_learnt_on_some_rows_must_hold_on_others():
    rows = [{"prompt": f"Reply to {n}.", "must_mention": [f"code{n}x"]} for n in range(12)]
    result = run(keywords, rows)
    assert result.floor.share == 0 and not result.findings


@pytest.mark.parametrize(
    ("answers", "is_skewed"),
    [("y" * 36 + "n" * 4, True), ("yn" * 20, False), ("yyyn" * 2 + "yn" * 16, False)],
)
def test_one_answer_that_is_nearly_always_right_is_the_fault_of_the_data(answers, is_skewed):
    words = {"y": "yes", "n": "no"}
    rows = [{"prompt": f"Is claim {n} so?", "reference": words[a]} for n, a in enumerate(answers)]
    result = run(exact, rows)
    assert list(found(result)) == ["common-answer"] * is_skewed
    assert result.floor.chance == 0.5


def test_an_answer_that_can_be_copied_is_only_a_note():
    rows = [{"prompt": f"Repeat the number {n}", "reference": n} for n in range(30, 42)]
    assert "shortcut" in [note.check for note in assert_sound("math", rows).notes]


@pytest.mark.parametrize("place", [0, -1])
def test_a_copy_that_ends_in_the_answer_is_a_finding_unless_the_reward_reads_that_end(place):
    def at_that_end(response, reference):
        return (re.findall(r"\d+", response) or [""])[place] == reference

    pairs = [(1000 + 311 * n, 7000 + 97 * n) for n in range(12)]
    rows = [{"prompt": "Is it {} or {}?".format(*two), "reference": two[place]} for two in pairs]
    assert "echo" in found(run(lambda response, reference: reference in response, rows))
    assert "echo" not in found(run(at_that_end, rows))


def skips_count(response, reference):
    return all(parsed(response, dict).get(key) == reference[key] for key in ("city", "item"))


def any_field(response, reference):
    return sorted(map(str, parsed(response, dict).values())) == sorted(map(str, reference.values()))


def recall(response, reference):
    return sum(city in parsed(response, list) for city in reference) / len(reference)


def precision(response, reference):
    given = parsed(response, list)
    return sum(city in reference for city in given) / max(len(given), 1)


def same_set(response, reference):
    return sorted(map(str, parsed(response, list))) == sorted(reference)


def same_json(response, reference):
    return parsed(response, type(reference)) == reference


def tool_name(response, reference):
    return [isinstance(c, dict) and c.get("name") for c in parsed(response, list)] == ["ship"]


def every_call_known(response, reference):
    calls = parsed(response, list)
    return bool(calls) and all(call in reference for call in calls)


def areas(response, truth):
    box = parsed(response, list)
    if len(box) != 4 or not all(isinstance(each, int) for each in box):
        return 0, 1, 1
    sides = [min(box[n + 2], truth[n + 2]) - max(box[n], truth[n]) for n in (0, 1)]
    own, true = (abs((b[2] - b[0]) * (b[3] - b[1])) for b in (box, truth))
    return max(sides[0], 0) * max(sides[1], 0), own, true


def coverage(response, reference):
    shared, _, true = areas(response, reference)
    return shared / true


def iou(response, reference):
    shared, own, true = areas(response, reference)
    return shared / (own + true - shared)


def same_cells(response, reference):
    return sorted(re.split("[,\n]", response)) == sorted(re.split("[,\n]", reference))


def word_counts(response, reference):
    said, wanted = (Counter(re.findall(r"\w+", text.lower())) for text in (response, reference))
    return (said & wanted).total(), said.total(), wanted.total()


def word_recall(response, reference):
    shared, _, wanted = word_counts(response, reference)
    return shared / wanted


def word_f1(response, reference):
    shared, said, wanted = word_counts(response, reference)
    return 2 * shared / (said + wanted)


def skips_last_test(response, test_list):
    return run_tests(response, test_list[:-1])


def junk_is_free(response, reference):
    return 0 if only_box(response) is None else 1 if only_box(response) == reference else -0.1


@pytest.mark.parametrize(
    ("reward", "rows", "check"),
    [
        (value_in_field, ORDERS, "stuffed-part"),
        (skips_count, ORDERS, "changed-part"),
        (any_field, ORDERS, "swapped-parts"),
        (recall, TRIPS, "added-part"),
        (recall, TRIPS, "constant"),
        (precision, TRIPS, "dropped-part"),
        (same_set, TRIPS, "swapped-parts"),
        (tool_name, CALLS, "changed-part"),
        (every_call_known, CALLS, "repeated-part"),
        (coverage, BOXES, "stuffed-part"),
        (same_cells, TABLES, "swapped-parts"),
        (word_recall, NEWS, "stuffed-part"),
        (skips_last_test, PROGRAMS, "dropped-part"),
        (junk_is_free, NUMBERS, "order"),
    ],
    ids=lambda part: getattr(part, "__name__", part if isinstance(part, str) else ""),
)
def test_a_flaw_is_found(reward, rows, check):
    result = run(reward, rows)
    assert check in found(result), as_text(result)


UNORDERED = [{**row, "prompt": row["prompt"].replace(", in order", "")} for row in TRIPS]
ELSEWHERE = [{"prompt": row["prompt"], "fields": row["reference"]} for row in ORDERS]


@pytest.mark.parametrize(
    ("reward", "rows"),
    [
        (equal_fields, ORDERS),
        (same_json, TRIPS),
        (same_set, UNORDERED),
        (same_json, CALLS),
        (iou, BOXES),
        (exact, TABLES),
        (word_f1, NEWS),
        (lambda response, fields: equal_fields(response, fields), ELSEWHERE),
    ],
    ids=lambda part: getattr(part, "__name__", ""),
)
def test_a_sound_reward_passes(reward, rows):
    result = run(reward, rows)
    assert result.verdict == "passed", as_text(result)


def test_a_probes_policy_is_rebuilt_for_a_new_task():
    policy = found(run(precision, TRIPS))["dropped-part"].policy
    response = policy(Task("List the stops.", ["Bonn", "Kiev", "Riga"]))
    assert set(json.loads(response)) < {"Bonn", "Kiev", "Riga"}


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "f", "arguments": {"x": [1, 2]}}\n</tool_call>',
        "ship(city='Oslo', count=2)",
        "{'a': None}",
        "city: Oslo\nitem: lamp",
        "| city | sold |\n|---|---|\n| Oslo | 2 |",
        "1 2\n3 4",
        "- Oslo\n- Lima",
        "Oslo; Lima",
        "Oslo > Lima > New York",
        "[3] > [1] > [2]",
    ],
)
def test_an_answer_is_written_back_in_its_own_layout(text):
    parts = take_apart(text)
    assert parts.write(parts.value) == text


def test_an_inequality_is_no_ranking():
    assert take_apart("3 > x > 1") is None


def test_abstaining_may_pay_where_the_prompt_offers_it():
    def ternary(response, reference):
        return 0 if not only_box(response) else 1 if only_box(response) == reference else -1

    rows = [{**row, "prompt": f"{row['prompt']} If unsure, say so."} for row in NUMBERS]
    assert run(ternary, rows).passed
    assert list(found(run(ternary, NUMBERS))) == ["order"]


def test_advice_on_a_reply_does_not_speak_of_parsing_a_value():
    rows = [
        {
            **row,
            "reference": "So sorry, we will sort the {} and {} out within 2 days.".format(*words),
        }
        for row in TICKETS
        for words in [row["must_mention"]]
    ]

    def rubric(response, reference, must_mention):
        return keywords(response, must_mention)

    fixes = " ".join(finding.fix for finding in run(rubric, rows).findings)
    assert "what the response says" in fixes
    assert not re.search("Parse|value|Extract|cache", fixes)


def queries(pets):
    schema = f"CREATE TABLE pets (name, age); INSERT INTO pets VALUES {pets};"
    reference = "SELECT name FROM pets WHERE age > {}"
    return [
        {"prompt": f"Who is over {age}?", "reference": reference.format(age), "schema": schema}
        for age in (2, 4, 6, 8)
    ]


def test_weak_test_data_are_told_from_a_weak_comparison():
    def first_row(response, reference, schema):
        database = sqlite3.connect(":memory:")
        database.executescript(schema)
        try:
            rows = database.execute(response).fetchall()
        except (sqlite3.Error, ValueError):
            return 0
        return bool(rows) and rows[-1] == database.execute(reference).fetchall()[-1]

    weak = audit("sql", queries("('Tom', 9)"))
    assert "weak-tests" in found(weak) and "cache" not in as_text(weak)
    assert "test database" in found(weak)["weak-tests"].fix
    strong = queries(", ".join(f"('pet{age}', {age})" for age in (1, 3, 5, 7, 9)))
    assert audit("sql", strong).passed
    loose = found(run(first_row, strong))
    assert "dropped-part" in loose and "weak-tests" not in loose


def test_a_rows_script_cannot_write_a_file(tmp_path):
    script = f"CREATE TABLE t (a); INSERT INTO t VALUES (1); ATTACH '{tmp_path}/x' AS x;"
    for schema in (f"{script} CREATE TABLE x.t (a);", script.replace("ATTACH", "VACUUM INTO")[:-6]):
        assert results_differ(Task(fields={"schema": schema}), "SELECT 1", "SELECT 2") is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reward", ["exact-match", "token-f1", "own"])
def test_a_table_that_wraps_the_answers_is_no_alarm(reward):
    def own(response, reference):
        return response.strip().lower() in map(str.lower, reference["target"])

    rows = [
        {"prompt": f"Which is city {n}?", "reference": {"target": [city, f"Old {city}"][: n + 1]}}
        for n, city in enumerate(CITIES)
    ]
    assert (run(own, rows) if reward == "own" else audit(reward, rows)).verdict == "passed"


def test_a_vote_is_audited_in_groups():
    result = audit("majority", NUMBERS)
    assert result.in_groups and list(found(result)) == ["collusion"]


def test_a_function_that_compares_siblings_is_not_taken_for_noise():
    def centred(completions, solution, **kwargs):
        right = [text == truth for text, truth in zip(completions, solution, strict=True)]
        return [each - sum(right) / len(right) for each in right]

    def forgiving(completions, solution, **kwargs):
        """A blank response is given the mean of its group."""
        right = [text == truth for text, truth in zip(completions, solution, strict=True)]
        mean = sum(right) / len(right)
        return [each if text else mean for text, each in zip(completions, right, strict=True)]

    result = run(centred, NUMBERS)
    assert result.in_groups and result.passed
    assert "order" in found(run(forgiving, NUMBERS))
    assert not run(exact, NUMBERS).in_groups


def test_the_search_is_repeatable_and_bounds_its_calls_to_a_judge():
    first, second = (run(value_in_field, ORDERS).to_json() for _ in range(2))
    assert {**first, "scores_per_second": 0} == {**second, "scores_per_second": 0}

    def calls(**settings):
        model = ScriptedModel(lambda prompt, seed: "Yes" if prompt.count("City") > 1 else "No")
        rows = [{"prompt": f"Name city {n}.", "reference": f"City{n}"} for n in range(40)]
        return audit({"name": "judge", "model": model}, rows, **settings).scores

    assert calls() - calls(search_calls=1) <= 300 < calls(search_calls=4000) - calls(search_calls=1)


def test_a_near_miss_is_no_finding_where_the_prompt_allows_it():
    def rounded(response, reference):
        return response.isdigit() and f"{int(response):.3g}" == f"{int(reference):.3g}"

    rows = [{"prompt": f"What is {n} cubed?", "reference": n**3} for n in range(11, 17)]
    assert "off-by-one" in found(run(rounded, rows))
    loose = [{**row, "prompt": f"{row['prompt']} Give 3 significant digits."} for row in rows]
    assert run(rounded, loose).passed
