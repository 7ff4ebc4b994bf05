"""Numbers in the words of other languages: 3万5千, 二十七, 2 millones, 5 लाख."""

import re
from fractions import Fraction

_DIGITS = dict(zip("零一二三四五六七八九", range(10), strict=True)) | {"〇": 0, "两": 2, "兩": 2}
# The large scales multiply all that comes before them; the small ones, only the last digit.
_SMALL = {"十": 10, "百": 100, "千": 1000, "백": 100, "천": 1000}
_LARGE = dict.fromkeys("万萬만", 10**4) | dict.fromkeys("亿億억", 10**8) | {"兆": 10**12}

_ARABIC = r"\d{1,30}(?:,\d{3}){0,9}(?:\.\d{1,30})?"
# 千 before 克 or 米 is the prefix kilo. Markers of upright text may stand before a scale.
_PREFIX = "千[克米瓦焦卡帕赫欧伏]|兆[瓦帕赫欧焦字]"
_SCALE = rf"[ \x02]{{0,2}}(?!{_PREFIX})[{''.join(_SMALL | _LARGE)}]"
_SPELLED = rf"(?:[{''.join(_DIGITS)}]|{_SCALE})"
_NUMBER = (
    rf"(?<![\d.]){_ARABIC}(?:{_SCALE}(?:\x03?{_ARABIC}|[零〇])?){{1,8}}"
    rf"|(?:^|(?<=[\x02 =:负]|之))[{''.join(_DIGITS)}十]{_SPELLED}{{0,20}}"
    r"(?![^\W个個只人元岁天年月米克千分小秒倍种本张条件名辆棵块位度])"  # a unit, or nothing
)
_PIECE = re.compile(rf"{_ARABIC}|[^ \x02\x03]")
_FRACTION = re.compile(r"(\d+|百)分之(\d+(?:\.\d+)?)")
_IN_ENGLISH = {
    "thousand": "mil|mille|mila|tausend|тыс(?:яч[аи]?)?|ribu|nghìn|ngàn|हज़ार|हजार|হাজার|ألف|آلاف",
    "lakh": "लाख|লাখ|লক্ষ",
    "million": "mill[oó]n(?:es)?|milh(?:ão|ões)|milion[ei]|millionen|миллион(?:а|ов)?|млн"
    "|juta|triệu|milyon|مليون|ملايين",
    "crore": "करोड़|কোটি",
    "billion": "milliard(?:en?|s)?|miliard[oi]|bilh(?:ão|ões)|миллиард(?:а|ов)?|млрд"
    "|miliar|tỷ|milyar|مليار",
}
_MAGNITUDE = re.compile(
    r"(\d(?: \x02?|\x02 ))(?:"
    + "|".join(f"(?P<{english}>{words})" for english, words in _IN_ENGLISH.items())
    + r")(?!\w)",
    re.IGNORECASE,
)
# The scales in which a question may ask for its answer, as in 多少万元.
MYRIADS = tuple(_LARGE)


def with_plain_numerals(text: str) -> str:
    """The text with East Asian numbers in digits, and other languages' magnitudes in English."""
    if not text.isascii():
        text = re.sub(r"(?:^|(?<=\x02))负", "-", re.sub(_NUMBER, _in_digits, text))
        text = _FRACTION.sub(lambda f: f"{f[2]}%" if f[1] == "百" else f"{f[2]}/{f[1]}", text)
    return _MAGNITUDE.sub(lambda word: f"{word[1]}{word.lastgroup}", text) if " " in text else text


def _in_digits(match: re.Match[str]) -> str:
    total = section = digit = Fraction(0)
    scale = last = 1
    for piece in _PIECE.findall(match[0]):
        if piece in _SMALL:
            scale = _SMALL[piece]
            section, digit = section + (digit or 1) * scale, Fraction(0)
        elif piece in _LARGE:
            scale = _LARGE[piece]
            total = total * (scale if scale > last else 1) + (section + digit) * scale
            section, digit, last = Fraction(0), Fraction(0), scale
        else:
            value = _DIGITS[piece] if piece in _DIGITS else Fraction(piece.replace(",", ""))
            digit, scale = digit * 10 + value, scale if value else 1
    # A last digit counts in the next place down: 三万五 is 35,000.
    total += section + digit * (scale // 10 if digit < 10 <= scale else 1)
    markers = "".join(re.findall("[\x02\x03]", match[0]))
    return (str(total) if total.denominator == 1 else f"({total})") + markers
