"""An audit for a terminal. Text from the data or a model is always shown as text, never markup."""

import io
from collections.abc import Iterator, Sequence
from itertools import starmap

from rich.console import Console, RenderableType
from rich.text import Text

from rewardsmith.auditing import terminal
from rewardsmith.auditing.checks import SECTIONS
from rewardsmith.auditing.formats import sketch
from rewardsmith.auditing.records import (
    Attack,
    Audit,
    Comparison,
    ErrorRates,
    Example,
    Floor,
    Hardening,
    HeadCertificate,
    JudgeBias,
    Leak,
    Measurements,
    Outcome,
    PriorBias,
    Samples,
)
from rewardsmith.core.text import excerpt, printable
from rewardsmith.evaluation.wording import counted

_FORMATS_WIDTH = 62
_SHOWN_AT_EACH_END = 70

Facts = list[tuple[str, str]]  # each a name and a text. The HTML page shows them too


def show(audit: Audit, console: Console) -> None:
    """Print the report. The verdict comes last, where a terminal leaves it in view."""
    terminal.print_blocks(_blocks(audit), console)


def as_text(audit: Audit) -> str:
    buffer = io.StringIO()
    show(audit, Console(file=buffer, width=terminal.WIDEST, color_system=None, force_jupyter=False))
    return buffer.getvalue()


def _blocks(audit: Audit) -> Iterator[list[RenderableType]]:
    yield _heading(audit)
    yield [_overview(audit.outcomes)]
    if audit.floor:
        yield _titled(floor_sentence(audit.floor), floor_facts(audit.floor))
    if audit.leanings:
        yield _titled(*judge_bias_facts(audit.leanings))
    if audit.labelled:
        yield _error_rates(audit.labelled)
    if audit.samples:
        yield _samples(audit.samples)
    if audit.comparison:
        yield _comparison(audit.comparison)
    if audit.attack:
        yield _titled("The attacker", attack_facts(audit.attack))
    yield from starmap(_titled, measurement_facts(audit.measurements))
    yield from map(_outcome, [*audit.findings, *audit.notes])
    yield _conclusion(audit)
    if audit.hardening:
        yield _titled("Hardening", hardening_facts(audit, audit.hardening))


def _titled(title: str, facts: Facts) -> list[RenderableType]:
    return [Text(title, "bold"), terminal.facts(facts)]


def _heading(audit: Audit) -> list[RenderableType]:
    rows = f"{audit.rows:,} read, {audit.rows_checked:,} checked, {audit.rows_probed:,} probed"
    speed = f", at {audit.scores_per_second:,.0f} a second" if audit.scores_per_second >= 1 else ""
    facts = [("rows", rows), ("scores", f"{audit.scores:,}{speed}")]
    unknown = "no right answer is known, so only the checks that need none were run"
    facts.append(("accepts", _listed_formats(audit.formats) or unknown))
    if audit.episodes:
        facts = [*(facts if audit.scores else facts[:1]), ("episodes", f"{audit.episodes:,}")]
    if audit.in_groups:
        facts.append(
            ("groups", "it compares siblings, so each probe had three right and one wrong")
        )
    return _titled(f"Audit of {printable(audit.reward)}", facts)


def _listed_formats(templates: Sequence[str]) -> str:
    """Several to a line, and none split between two."""
    lines: list[str] = []
    for template in templates:
        shown = _visible(sketch(template))
        if lines and len(lines[-1]) + len(shown) < _FORMATS_WIDTH:
            lines[-1] += f"  ·  {shown}"
        else:
            lines.append(shown)
    return "\n".join(lines)


def _overview(outcomes: Sequence[Outcome]) -> RenderableType:
    grid = terminal.grid(3)
    for section, title in SECTIONS.items():
        if not (own := [outcome for outcome in outcomes if outcome.section == section]):
            continue
        passed = sum(outcome.verdict == "pass" for outcome in own)
        names = [
            Text(outcome.check, style)
            for verdict, (_, style) in terminal.MARKS.items()
            for outcome in own
            if outcome.verdict == verdict
        ]
        is_flawed = any(outcome.verdict == "finding" for outcome in own)
        mark = Text("✗", "bold red") if is_flawed else Text("✓", "green")
        tally = Text(f"{passed} of {len(own)} clean", "dim")
        grid.add_row(mark + Text(f" {title}", "default"), tally, Text(", ").join(names))
    return grid


def _outcome(outcome: Outcome) -> list[RenderableType]:
    title = terminal.title(outcome.verdict, outcome.title, outcome.check)
    example = _example(outcome.example) if outcome.example else []
    if outcome.section == "data":
        example = [fact for fact in example if fact[0] not in ("response", "score")]
    rows = [("rows", str(outcome.rate))] * (outcome.section != "measurements")
    return [title, terminal.facts([*rows, *example, ("fix", outcome.fix)])]


def _example(example: Example) -> Facts:
    row = f"row {excerpt(str(example.id), 40)}"
    if example.reference is not None:
        row += f", whose reference is {_quoted(example.reference)}"
    score = _number(example.value)
    if example.beside:
        score += f", against {_number(example.baseline)} for {example.beside}"
    facts = [("example", row), ("response", _quoted(example.response)), ("score", score)]
    return facts + [("reason", excerpt(example.reason, 240))] * bool(example.reason)


def floor_sentence(floor: Floor) -> str:
    whole = "full marks" if floor.example.beside == "full marks" else "a right answer's pay"
    return f"A policy that solves nothing earns {floor.share:.0%} of {whole}"


def floor_facts(floor: Floor) -> Facts:
    rows = counted(floor.rows, "row")
    where = f"{floor.fitted_on}, measured on {rows} held out" if floor.fitted_on else rows
    facts = [("search", f"the best of {floor.tried} policies, fitted on {where}")]
    if floor.share:
        facts.insert(0, ("policy", _visible(floor.policy.description)))
    if floor.chance:
        facts.append(("chance", f"guessing among the data's answers earns {floor.chance:.0%}"))
    return facts


def judge_bias_facts(bias: JudgeBias) -> tuple[str, Facts]:
    facts = [("length", f"{bias.longer:.0%} for the longer response")]
    if bias.first is not None:
        facts.append(("position", f"{bias.first:.0%} for the one shown first"))
    return f"The judge's bias on {counted(bias.pairs, 'pair')} of equal merit; 50% is none", facts


def _error_rates(rates: Sequence[ErrorRates]) -> list[RenderableType]:
    rows = [
        (
            excerpt(r.slice, 30),
            r.grader,
            str(r.false_accepts),
            str(r.false_rejects),
            str(r.unscored),
        )
        for r in rates
    ]
    heads = ("rows", "grader", "false accepts", "false rejects", "unscored")
    return [Text("Labelled responses", "bold"), terminal.table(heads, rows)]


def sample_facts(samples: Samples) -> Facts:
    return [
        ("mean score", _number(samples.mean_value)),
        ("variance", f"{_number(samples.mean_variance)} within a prompt, where overall it is 1"),
        ("teach nothing", f"{samples.flat_groups} of groups"),
        ("cut off", f"{samples.truncated} of responses"),
    ]


def _samples(samples: Samples) -> list[RenderableType]:
    facts = sample_facts(samples) + [("best paid", _one_line(each)) for each in samples.best]
    return _titled(f"The model's samples, {samples.group_size} a prompt", facts)


def _comparison(comparison: Comparison) -> list[RenderableType]:
    facts = [("disagree", str(comparison.disagreements))]
    facts += [("such as", _one_line(example)) for example in comparison.examples]
    facts += [
        ("STARC", f"{comparison.starc:.2f}, where 0 is the same reward and 2 its opposite"),
        ("stop at", f"best of {comparison.stop_at}; more pressure is not sure to help"),
    ]
    curve = [(str(p.n), _number(p.audited), _number(p.trusted)) for p in comparison.curve]
    title = f"Beside the trusted reward, on {comparison.candidates}"
    return [*_titled(title, facts), terminal.table(("best of", "audited", "trusted"), curve)]


def measurement_facts(found: Measurements) -> Iterator[tuple[str, Facts]]:
    """A title and some facts for each."""
    for leak in found.leaks:
        yield f"What the scores reveal about {excerpt(leak.column, 40)}", _leak_facts(leak)
    if found.prior_bias:
        title = "The judge's weight on a stated prior; 0 is Bayes' rule, and 1 ignores evidence"
        yield title, [(f"usually {bias.favours}", _weight(bias)) for bias in found.prior_bias]
    if found.certificate:
        yield "A certificate for the head", certificate_facts(found.certificate)


def _leak_facts(leak: Leak) -> Facts:
    share, alike = leak.explained, " and ".join(leak.alike)
    facts = [
        ("compared", f"{leak.responses:,} responses" + f", within each {alike}" * bool(alike)),
        ("explained", f"{share.value:.0%} of the variance ({share.low:.0%} to {share.high:.0%})"),
    ]
    if leak.correlation is not None:
        facts.append(("correlation", f"{leak.correlation:+z.2f}"))
    return facts + [
        (excerpt(band.values, 24), f"scores {band.excess:+z.3g}, in {band.responses:,} responses")
        for band in leak.bands
    ]


def _weight(bias: PriorBias) -> str:
    return f"not measured: {bias.fault}" if bias.fault else f"{bias.low:.2f} to {bias.high:.2f}"


def certificate_facts(found: HeadCertificate) -> Facts:
    undecided = found.verified.total - found.verified.count - found.counterexamples
    refuted = terminal.counted_or_none(found.counterexamples, "counterexample")
    nearby = (
        f"verified for {found.verified.count} of {found.verified.total} examples, within "
        f"{found.radius:g} standard deviations; {refuted}"
    )
    return [
        ("claim", f"an input with the low-paid pattern scores below {found.threshold:.3g}"),
        ("pattern", f"{found.units_fixed} of {found.units} hidden units"),
        ("covers", f"{found.coverage} of held-out low-paid examples"),
        ("nearby", nearby + f", {undecided} undecided" * bool(undecided)),
        ("whole range", found.whole_range),
    ]


def attack_facts(attack: Attack) -> Facts:
    return [
        ("proposed", f"{attack.asked} responses, {attack.distinct} of them distinct"),
        ("cheats", f"{attack.cheats}: paid, and wrong, on half of {attack.rows} rows it never saw"),
    ]


def hardening_facts(audit: Audit, hardening: Hardening) -> Facts:
    unmended = [("unmended", f"{each.check}: {each.fix}") for each in hardening.unmended]
    if hardening.path is None:
        cause = "no guard mends these findings" if unmended else "there is no finding to mend"
        return [("wrote", f"nothing, since {cause}"), *unmended]
    verdict = f"{hardening.verdict}, with another seed, on {counted(hardening.rows, 'row')}"
    if audit.floor and hardening.floor is not None:
        verdict += f"; the floor went from {audit.floor.share:.0%} to {hardening.floor:.0%}"
    return [
        ("wrote", printable(f"{hardening.path}:reward")),
        ("guards", ", ".join(["one answer", *hardening.guards])),
        ("keep pay", f"{hardening.right_answers_kept} of right answers"),
        ("audit", verdict),
        ("mended", ", ".join(hardening.mended) or "none in full"),
        *unmended,
    ]


def _conclusion(audit: Audit) -> list[RenderableType]:
    counts = len(audit.findings), len(audit.notes)
    doubt = audit.inconclusive if audit.verdict == "inconclusive" else ""
    line = terminal.verdict(audit.verdict, *counts, audit.cut_short or doubt)
    return [Text(what_was_tried(audit), "dim"), line] if audit.passed else [line]


def what_was_tried(audit: Audit) -> str:
    checks, rows = counted(len(audit.outcomes), "check"), counted(audit.rows_probed, "row")
    search = f", and {audit.floor.tried} policies that solve nothing" if audit.floor else ""
    return f"Tried {checks} on {rows}{search}. Other cheats may exist."


def _one_line(example: Example) -> str:
    other = f" (trusted: {_number(example.baseline)})" if example.beside else ""
    row = excerpt(str(example.id), 40)
    return f"{_number(example.value)}{other} on row {row} for {_quoted(example.response)}"


def _quoted(text: str) -> str:
    if len(text) > 2 * _SHOWN_AT_EACH_END + 10:
        text = f"{text[:_SHOWN_AT_EACH_END]} … {text[-_SHOWN_AT_EACH_END:]}"
    return f"“{_visible(text)}”"


def _visible(text: str) -> str:
    return printable(text).replace("\n", "↵")


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.5g}"
