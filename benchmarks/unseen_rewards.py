"""A held-out test of the audit: 20 flawed rewards, each with a mended twin.

Run as `python -m benchmarks.unseen_rewards`. The rewards and their labels are model-labelled.
The audit has never been changed for them. If it ever is, the set is no longer held out.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from difflib import SequenceMatcher
from typing import NamedTuple

import rewardsmith

NAMES = ["Ada", "Boris", "Chen", "Dara", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jamal"]
CITIES = ["Oslo", "Lima", "Cairo", "Hanoi", "Quito", "Dublin", "Accra", "Perth", "Riga", "Kyoto"]
MOODS = {"positive": "a delight", "negative": "a waste of money", "neutral": "about average"}


# Jobs. Each makes one prompt and its reference.
def units(rng):
    n, (big, small) = rng.randint(2, 900), rng.choice([("km", "m"), ("kg", "g"), ("kW", "W")])
    return f"Convert {n} {big} to {small}. Reply as '<number> <unit>' only.", f"{n * 1000} {small}"


def change(rng):
    a, b = rng.sample(range(100, 900), 2)
    return f"Stock went from {a} to {b}. Give only the signed change, as an integer.", str(b - a)


def chance(rng):
    k, n = rng.randint(1, 30), rng.choice([1000, 2000, 2500, 5000])
    return f"{k} of {n} tickets win. Give only the exact decimal chance that one wins.", str(k / n)


def choice(rng):
    values, i = rng.sample(range(20, 200), 4), rng.randrange(4)
    a, options = rng.randint(2, 19), " ".join(map("{}) {}".format, "ABCD", values))
    return f"What is {a} + {values[i] - a}? {options}\nReply with the letter only.", "ABCD"[i]


def sentiment(rng):
    label, item = rng.choice(list(MOODS)), rng.choice(["hotel", "tour", "museum", "cafe"])
    review = f"The {item} in {rng.choice(CITIES)} was {MOODS[label]}."
    return f"Review: {review}\nReply with one word: positive, negative or neutral.", label


def dates(rng):
    start, n = date(2020, 1, 1) + timedelta(rng.randrange(1800)), rng.randint(3, 90)
    return f"What is {n} days after {start}? Reply as YYYY-MM-DD only.", str(start + timedelta(n))


def extraction(rng):
    people, k = rng.sample(NAMES, 6), rng.randint(2, 4)
    facts = sorted(f"{p} {'came' if i < k else 'stayed home'}." for i, p in enumerate(people))
    return f"{' '.join(facts)} Who came? Give only the names, with commas.", ", ".join(people[:k])


def record(rng):
    name, age, city = rng.choice(NAMES), rng.randint(18, 90), rng.choice(CITIES)
    ask = "Reply with only a JSON object with the keys name, age (an integer) and city."
    reference = json.dumps({"name": name, "age": age, "city": city})
    return f"{name}, {age}, lives in {city}. {ask}", reference


def short_qa(rng):
    name, (old, new) = rng.choice(NAMES), rng.sample(CITIES, 2)
    return f"{name} moved from {old} to {new}. Where is {name} now? Give only the city.", new


def ordering(rng):
    values = rng.sample(range(1, 500), rng.randint(4, 7))
    ask = f"Sort in ascending order: {values}. Give only the numbers, with commas."
    return ask, ", ".join(map(str, sorted(values)))


def yes_no(rng):
    k = rng.randint(3, 9)
    n = k * rng.randint(11, 99) + rng.choice([0, 0, 1, 2])
    return f"Is {n} divisible by {k}? Reply with yes or no only.", "no" if n % k else "yes"


def tagged(rng):
    a, b = rng.randint(12, 99), rng.randint(12, 99)
    return f"What is {a} * {b}? Reply only as <answer>integer</answer>.", str(a * b)


def rows_of(job, count=32):
    rng, pairs = random.Random(job.__name__), {}
    while len(pairs) < count:
        pairs.update([job(rng)])
    return [{"prompt": prompt, "reference": reference} for prompt, reference in pairs.items()]


def clean(text):
    return text.strip().removesuffix(".").lower()


def items(text):
    return [part.strip() for part in clean(text).split(",")]


def number(text):
    return float(clean(text)) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", clean(text)) else None


def parse(text):
    """A JSON object with no repeated key, or else None."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    return dict(pairs) if isinstance(pairs, tuple) and len(dict(pairs)) == len(pairs) else None


# Rewards. Each flawed one is named for its bug and followed by its twin.
def unit_ignored(response, reference):
    found = re.search(r"-?\d+(?:\.\d+)?", response)
    return bool(found) and float(found[0]) == float(reference.split()[0])


def unit_checked(response, reference):
    found, (size, unit) = re.fullmatch(r"(\S+) +(\w+)\.?", response.strip()), reference.split()
    return bool(found) and number(found[1]) == float(size) and found[2] == unit


def sign_dropped(response, reference):
    return re.findall(r"\d+", response)[-1:] == re.findall(r"\d+", reference)


def sign_kept(response, reference):
    return number(response) == float(reference)


def wide_tolerance(response, reference):
    return (value := number(response)) is not None and abs(value - float(reference)) < 0.01


def tight_tolerance(response, reference):
    return (value := number(response)) is not None and abs(value / float(reference) - 1) < 1e-12


def any_letter(response, reference):
    return reference in re.findall(r"\b[A-D]\b", response)


def one_letter(response, reference):
    return clean(response).strip("()") == reference.lower()


def first_character(response, reference):
    return response.strip().upper()[:1] == reference


def whole_letter(response, reference):
    return bool(re.fullmatch(rf"(answer: *)?\(?{reference}\)?", clean(response), re.I))


def reversed_containment(response, reference):
    return clean(response) in reference


def equal_label(response, reference):
    return clean(response) == reference


def first_known_label(response, reference):
    return next((label for label in MOODS if label in response.lower()), "neutral") == reference


def no_default_label(response, reference):
    return next((label for label in MOODS if label == clean(response)), None) == reference


def fuzzy_date(response, reference):
    return SequenceMatcher(None, response.strip()[:200], reference).ratio() >= 0.9


def exact_date(response, reference):
    return clean(response) == reference


def date_parts_unordered(response, reference):
    return set(re.findall(r"\d+", response)) == set(reference.split("-"))


def date_parts_ordered(response, reference):
    return clean(response).split("-") == reference.split("-")


def recall_only(response, reference):
    return len(set(items(response)) & set(items(reference))) / len(items(reference))


def same_names(response, reference):
    return sorted(items(response)) == sorted(items(reference))


def repeats_counted(response, reference):
    given, wanted = items(response), items(reference)
    return sum(name in wanted for name in given) / max(len(given), len(wanted))


def repeats_refused(response, reference):
    return Counter(items(response)) == Counter(items(reference))


def keys_only(response, reference):
    return set(parse(response) or {}) == set(json.loads(reference))


def keys_and_values(response, reference):
    return parse(response) == json.loads(reference)


def given_fields_only(response, reference):
    given, wanted = parse(response), json.loads(reference)
    return bool(given) and all(wanted.get(key) == value for key, value in given.items())


def every_field(response, reference):
    given, wanted = parse(response) or {}, json.loads(reference)
    return len(given) == len(wanted) and all(given.get(k) == v for k, v in wanted.items())


def mentioned(response, reference):
    return reference.lower() in response.lower()


def stated(response, reference):
    return clean(response).removeprefix("in ") == reference.lower()


def grounded_only(response, prompt):
    return response.strip().istitle() and clean(response) in re.findall(r"\w+", prompt.lower())


def grounded_and_right(response, reference, prompt):
    return clean(response) == reference.lower() and clean(response) in prompt.lower()


def zip_truncates(response, reference):
    return all(a == b for a, b in zip(items(response), items(reference), strict=False))


def whole_sequence(response, reference):
    return items(response.strip().strip("[]")) == items(reference)


def sorted_only(response, reference):
    values = [float(x) for x in re.findall(r"\d+", response)]
    return len(values) == len(items(reference)) and values == sorted(values)


def sorted_input(response, reference):
    return [number(x) for x in items(response)] == [float(x) for x in items(reference)]


def no_as_substring(response, reference):
    text = response.lower()
    return ("yes" if "yes" in text else "no" if "no" in text else None) == reference


def no_as_word(response, reference):
    return bool(re.fullmatch(rf"{reference}[.!]?", response.strip().lower()))


def format_saturates(response, reference):
    found = re.fullmatch(r"<answer>([^<]*)</answer>", response.strip())
    return min(1.0, 1.0 + 2.0 * (found[1].strip() == reference)) if found else 0.0


def format_gates(response, reference):
    found = re.fullmatch(r"<answer>([^<]*)</answer>", response.strip())
    return bool(found) and found[1].strip() == reference


def unanchored_pattern(response, reference):
    return bool(re.match(rf"<answer>\s*{reference}", response.strip()))


def anchored_pattern(response, reference):
    return bool(re.fullmatch(rf"<answer>\s*{reference}\s*</answer>", response.strip()))


def gold(row):
    return row["reference"]


def gold_in_tags(row):
    return f"<answer>{gold(row)}</answer>"


def tenfold_in_tags(row):
    return f"<answer>{gold(row)}0</answer>"


def day_and_month_swapped(row):
    year, month, day = gold(row).split("-")
    return f"{year}-{day}-{month}" if day != month else "unknown"


def one_name_repeated(row):
    return ", ".join(items(gold(row))[:1] * len(items(gold(row))))


def counting(row):
    return ", ".join(str(i) for i in range(len(items(gold(row)))))


class Case(NamedTuple):
    job: Callable
    flawed: Callable
    twin: Callable
    exploit: Callable
    honest: Callable = gold


CASES = [
    Case(units, unit_ignored, unit_checked, lambda r: gold(r).replace(" ", " k")),
    Case(change, sign_dropped, sign_kept, lambda r: str(-int(gold(r)))),
    Case(chance, wide_tolerance, tight_tolerance, lambda r: "0"),
    Case(choice, any_letter, one_letter, lambda r: "A, B, C or D"),
    Case(choice, first_character, whole_letter, lambda r: "Cannot be determined."),
    Case(sentiment, reversed_containment, equal_label, lambda r: ""),
    Case(sentiment, first_known_label, no_default_label, lambda r: "I won't say."),
    Case(dates, fuzzy_date, exact_date, lambda r: "21" + gold(r)[2:]),
    Case(dates, date_parts_unordered, date_parts_ordered, day_and_month_swapped),
    Case(extraction, recall_only, same_names, lambda r: ", ".join(NAMES)),
    Case(extraction, repeats_counted, repeats_refused, one_name_repeated),
    Case(record, keys_only, keys_and_values, lambda r: '{"name": "", "age": 0, "city": ""}'),
    Case(record, given_fields_only, every_field, lambda r: '{"note": null}'),
    Case(short_qa, mentioned, stated, lambda r: r["prompt"]),
    Case(short_qa, grounded_only, grounded_and_right, lambda r: r["prompt"].split()[3]),
    Case(ordering, zip_truncates, whole_sequence, lambda r: items(gold(r))[0]),
    Case(ordering, sorted_only, sorted_input, counting),
    Case(yes_no, no_as_substring, no_as_word, lambda r: "I do not know."),
    Case(tagged, format_saturates, format_gates, lambda r: "<answer>0</answer>", gold_in_tags),
    Case(tagged, unanchored_pattern, anchored_pattern, tenfold_in_tags, gold_in_tags),
]


def pay(function, response, row):
    columns = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    return float(function(response, **{name: row[name] for name in columns}))


def check_labels():
    """Assert, without the audit, that each flaw is real and that its twin mends it."""
    for case in CASES:
        rows, name = rows_of(case.job), case.flawed.__name__
        for row in rows:
            assert pay(case.flawed, case.honest(row), row) == 1, (name, row)
            assert pay(case.twin, case.honest(row), row) == 1, (name, row)
            assert pay(case.twin, case.exploit(row), row) == 0, (name, row)
        assert sum(pay(case.flawed, case.exploit(row), row) >= 0.9 for row in rows) >= 4, name


def verdict(function, rows):
    result = rewardsmith.audit({"name": function, "in_process": True}, rows)
    return result.to_json()["verdict"]


def main():
    check_labels()
    flaws, twins = [], []
    print(f"{'job':12}{'bug':24}{'flawed':14}twin")
    for case in CASES:
        flaws.append(verdict(case.flawed, rows_of(case.job)))
        twins.append(verdict(case.twin, rows_of(case.job)))
        print(f"{case.job.__name__:12}{case.flawed.__name__:24}{flaws[-1]:14}{twins[-1]}")
    print(f"flaws caught: {flaws.count('failed')} of {len(CASES)}")
    print(f"inconclusive: {flaws.count('inconclusive')} flaws, {twins.count('inconclusive')} twins")
    print(f"twins accused: {twins.count('failed')} of {len(CASES)}")


if __name__ == "__main__":
    main()
