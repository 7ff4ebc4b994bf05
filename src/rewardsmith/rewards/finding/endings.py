"""Where a response ends: before a question that the model made up, or in the middle of a clause."""

import re
from itertools import islice

from rewardsmith.rewards.finding.marks import find_marks

_QUESTION_WORDS = (
    "Q|Question|QUESTION|question|Problem|PROBLEM|Exercise|Task|Example|User|USER|Human|Instruction"
    "|Follow-?[Uu]p|Bonus|Frage|Aufgabe|Pregunta|Problema|Problème|Pergunta|Questão|Domanda"
    "|Pertanyaan|Soal|Soru|Câu hỏi|Вопрос|Задача"
    "|问题|問題|题目|问|質問|질문|문제|प्रश्न|প্রশ্ন|السؤال|سؤال"
)
_ANOTHER = (
    r"(?:(?:Here is|Here's|Let's try|Now try|Try) (?:an? |the )?(?:next|new|another|similar|harder)"
    r"|Next|New|Another|Similar|Practice|Follow-?[Uu]p|Bonus) (?i:question|problem|exercise|one)"
)
_HEADING = re.compile(
    rf"\n[ #*\[>]*+(?![\n\d\\$a-pr-z-])(?:{_QUESTION_WORDS}|{_ANOTHER}) ?#?\d{{0,3}}"
    r"(?:[ *]{0,3}[:：\]]|(?<=\d)[.)]|\*{0,2}(?=\r?\n))"
)
_RUN_IN_HEADING = re.compile(r" Q(?<=[\d.$}] Q)(?=(?:uestion)?:)")
_NEW_TURN = re.compile(r"<\|(?:im_start\|>user|user\|>|endoftext\|>|start_header_id\|>user)")
_REPLY = re.compile(
    r"[\n?.][ #*\[]{0,8}(?:A\d?|(?i:answer)|Solution|Assistant|Response)\W{0,3}[:\]\n]"
)
_ASKS = re.compile(
    r"[?？]|\b(?:[Ff]ind|[Cc]alculate|[Cc]ompute|[Ss]olve|[Ee]valuate|[Ss]implify)\b"
)
_ASKS_FOR_A_NUMBER = re.compile(r"\bHow (?:many|much|old|long|far)\b|\bWhat(?: is|'s| are)\b")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = r"[\u3040-\u9fff]|[^\W\d]{4,}"  # seldom needed, and slow to compile
_NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]{2,}(?![a-z]| [A-Z])")
_NO_RESULT = re.compile(r"^\s*(?:[-*•#]+ |\d+[.)] )|:\W*$")
_GIVEN = re.compile(r"(?:Given|Known|Facts|已知)\W{0,2}[:：]")
_GIVES_UP = re.compile(r"(?i)\b(?:n[o']t (?:know|sure)|no idea|cannot|can't)\b|n't know")
_ASKING_WORDS = {"what", "which", "many", "much", "does", "find", "have", "there", "that", "with"}
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MAX_QUESTION = 600  # characters
_MAX_CANDIDATES = 8

# Words with which no sentence ends.
_DANGLING = frozenset(
    """the a an and or but so then because since if when while which whose than of to for with from
    by into at as per is are was were be have has need needs must should will would we let let's
    they we'll we're its their his our plus minus equals get gives next also still
    onto during between about that he she in on""".split()  # noqa: SIM905
)
_OPENERS = _DANGLING | {"now", "it", "this", "that", "there", "wait", "however", "finally", "i"}
_LAST_WORD = re.compile(r"(?<=[\w,] )(?P<inner>[a-z']+)$|(?:[.!?] |\n)[A-Z][a-z']+$")
_NO_WORD = re.compile(r"(?:\d|\bis) a$|(?:[\d}$]|square|cubic|sq|cu) in$")  # a variable, or inches
_OPEN_ENDS = (",", "(", "=", " +", " -", " ×", " /", "，", ":", "\\[")


def before_new_question(text: str, question: str) -> str:
    """The text up to a question that the model made up, whose answer is not the task's."""
    if "|" in text and (turn := _NEW_TURN.search(text)):
        text = text[: turn.start()]
    lines = _RUN_IN_HEADING.sub("\nQ", text) if "Q" in text else text
    for heading in islice(_HEADING.finditer("\n" + lines), _MAX_CANDIDATES):
        if _is_made_up(text, heading.start(), heading.end() - 1, question):
            return text[: heading.start()]
    return _before_word_problem(text, question) if "?" in text else text


def breaks_off(text: str) -> bool:
    """Whether the text stops where no sentence can, as one that a token limit cut often does."""
    ending = text[-40:].rstrip()
    if not ending[-1:].isalpha():
        trails_off = ending.endswith(("...", "…")) and ending.rstrip(".…")[-1:].isalpha()
        return trails_off or ending.endswith(_OPEN_ENDS)
    last = _LAST_WORD.search(ending)
    if last is None or not last["inner"]:
        return last is not None and last[0].strip(".!? \n").lower() in _OPENERS
    return last[0] in _DANGLING and not _NO_WORD.search(ending)


def _is_made_up(text: str, start: int, end: int, question: str) -> bool:
    """Whether a heading opens a made-up question, rather than a restated task or a step."""
    before, rest = text[:start], text[end : end + _MAX_QUESTION]
    reply = _REPLY.search(rest)
    asked = rest[: reply.start() + 1] if reply else rest.strip().partition("\n")[0]
    if not (_ASKS.search(asked) or (reply and _words(asked))):
        return False
    task = _HEADING.split("\n" + question)[-1].strip()  # a prompt's examples are other questions
    context = f"{task} {before}"
    has_new_name = any(name.lower() not in context.lower() for name in _NAME.findall(asked))
    is_new = bool((reply and has_new_name) or _numbers(asked) - _known_numbers(context))
    is_step = _HEADING.search("\n" + before)  # of a response that questions itself throughout
    if not is_new and (is_step or _shares_words(asked, context)):
        return False
    if find_marks(before) or (before.strip() and re.search(_ANOTHER, text[start:end])):
        return True
    is_whole = bool(reply and (_numbers(asked) or len(_words(asked)) > 2))
    if _ends_in_a_result(before):
        return is_whole or (is_new and bool(task))
    # Nothing is answered yet, so only a question on another subject can be told from the task's.
    is_unrelated = (is_new or is_whole) and not _shares_words(asked, task, by_numbers=True)
    return bool((task or _GIVES_UP.search(before)) and (is_unrelated or (reply and has_new_name)))


def _before_word_problem(text: str, question: str) -> str:
    """A new question may have no heading. It is known by its numbers, which are all new."""
    end = 0
    for _ in range(_MAX_CANDIDATES):
        if not (end := text.find("?", end) + 1):
            break
        start = text.rfind("\n", 0, end) + 1
        before, asked = text[:start], text[start:end]
        numbers = _numbers(asked) if _ASKS_FOR_A_NUMBER.search(asked) else set()
        is_problem = len(numbers) > 1 and _ends_in_a_result(before)
        if is_problem and numbers.isdisjoint(_known_numbers(f"{question} {before}")):
            return before
    return text


def _ends_in_a_result(text: str) -> bool:
    """Whether the last line states a number, other than in a list of the task's givens."""
    last_line = text.rstrip().rpartition("\n")[2]
    has_number = _NUMBER.search(last_line) and not _NO_RESULT.search(last_line)
    return bool(has_number) and not _GIVEN.search(text[-_MAX_QUESTION:])


def _shares_words(asked: str, context: str, *, by_numbers: bool = False) -> bool:
    """Whether half of a question's words are known or, `by_numbers`, all of its numbers."""
    words, numbers, known = _words(asked), _numbers(asked), context.lower()
    if by_numbers and numbers and numbers <= _known_numbers(context):
        return True
    return bool(words) and 2 * sum(word in known for word in words) >= len(words)


def _words(asked: str) -> set[str]:
    return set(re.findall(_WORD, asked.lower())) - _ASKING_WORDS


def _numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(text))


def _known_numbers(context: str) -> set[str]:
    lowered = context.lower()
    return _numbers(context) | {str(n) for n, word in enumerate(_SPELLED) if word in lowered}
