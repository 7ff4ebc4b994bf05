"""Units, with their SI prefixes and conversions, and the nouns that follow a count."""

import functools
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from rewardsmith.rewards.finding.languages import in_english
from rewardsmith.rewards.finding.phrases import DOUBT, NEGATION
from rewardsmith.rewards.math.parsing.vocabulary import NOT_A_NOUN

_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3, "squared": 2, "cubed": 3}
_PIECE = re.compile(r"(?:[^\W\d_]|[\u0900-\u0e7f])+(?:'s)?|\^ ?\{? ?(?:- ?)?\d ?\}?|\S")
_TEMPERATURE = re.compile(r"(?:°|degrees?) *([CF])(?:elsius|ahrenheit)?\b", re.IGNORECASE)
# LaTeX sets some prefixes apart from their unit, and `ms^{-1}` is a speed.
_SPLIT_PREFIX = re.compile(r"\bmu (?=\w)|\b([pnmkMG]) (?=Omega|ohm)|\bm(?=s \^ \{?-)")
_FILLER = frozenset(
    {"unit", "units", "total", "in", "of", "the", "a", "all", "left", "more", "each", "exactly"}
)
# In other languages: "of", "or more", "not", "half", "tenths" and the like.
_CHANGES_A_COUNT = re.compile(
    f"[的の不半或多成折割乘除加减]|以[上下内]|未満|이상|이하|平方 |立方 |分之|{DOUBT}|{NEGATION}"
)
_MAX_WORDS = 16


class Measure(NamedTuple):
    """A size in base units, and the power of each base dimension."""

    size: Fraction
    dimensions: tuple[tuple[str, int], ...]

    def times(self, other: "Measure", power: int = 1) -> "Measure":
        powers = dict(self.dimensions)
        for dimension, own in other.dimensions:
            powers[dimension] = powers.get(dimension, 0) + own * power
        # A ratio such as mg/kg keeps its dimension, to the power 0, so that it stays a unit.
        left = [item for item in powers.items() if item[1]] or powers.items()
        return Measure(self.size * other.size**power, tuple(sorted(left)))


_ONE = Measure(Fraction(1), ())

_PREFIXES = """
    q quecto -30, r ronto -27, y yocto -24, z zepto -21, a atto -18, f femto -15, p pico -12,
    n nano -9, u micro -6, m milli -3, c centi -2, d deci -1, da deca 1, h hecto 2, k kilo 3,
    M mega 6, G giga 9, T tera 12, P peta 15, E exa 18, Z zetta 21, Y yotta 24, R ronna 27,
    Q quetta 30"""
# A unit's symbol and names, then its size in the units above it. A base unit has no size.
_PREFIXABLE = """
    m meter metre; g gram gramme; s second; A ampere amp; K kelvin; mol mole; cd candela
    rad radian; sr steradian; bit; B byte = 8 bit
    Hz hertz = s^-1; Bq becquerel = Hz; N newton = kg m s^-2; Pa pascal = N m^-2; J joule = N m
    W watt = J s^-1; C coulomb = A s; V volt = W A^-1; F farad = C V^-1; Omega ohm = V A^-1
    S siemens = A V^-1; Wb weber = V s; T tesla = Wb m^-2; H henry henries = Wb A^-1
    lm lumen = cd sr; lx lux = lm m^-2; Gy gray = J kg^-1; Sv sievert = Gy; kat katal = mol s^-1
    L liter litre = dm^3; l = L; M molar = mol L^-1; eV electronvolt = 1.602176634e-19 J
    bar = 1e5 Pa; cal calorie = 4.184 J; pc parsec = 3.0856775814913673e16 m
    Wh = 3600 J; Ah = 3600 C; VA = W; Nm = N m; Ns = N s; Js = J s; bps = bit s^-1"""
_OTHERS = """
    sec 秒 сек = s; min minute 分钟 мин = 60 s; h hr hour 小时 時間 = 60 min; day 天 = 24 h
    wk week = 7 day; month; yr year = 12 month; decade = 10 yr; rpm = min^-1
    in inch inches = 0.0254 m; ft foot feet = 12 in; yd yard = 3 ft; mi mile = 5280 ft
    angstrom Å = 1e-10 m; micron = um; AU = 149597870700 m; ly = 9460730472580800 m
    mph = mi h^-1; kph kmh kmph = km h^-1; hectare = hm^2; acre = 43560 ft^2; cc = cm^3
    gal gallon = 231 in^3; qt quart = 1/4 gal; pint = 1/8 gal; cup = 1/16 gal
    lb pound = 453.59237 g; oz ounce = 1/16 lb; tonne 吨 = Mg; amu dalton = 1.66053906892e-24 g
    atm atmosphere = 101325 Pa; torr mmHg = 1/760 atm; psi = 9.80665 lb m s^-2 in^-2
    erg = 1e-7 J; dyn dyne = 1e-5 N; gauss = 1e-4 T; kgm = kg m
    celsius = K; fahrenheit = 5/9 K; dollar usd; cent = 1/100 dollar; euro eur
    米 м = m; 千米 公里 км = km; 厘米 см = cm; 毫米 мм = mm; 平方米 = m^2; 平方厘米 = cm^2
    立方米 = m^3; 立方厘米 = cm^3; 克 = g; 千克 公斤 кг = kg; 升 = L; 毫升 мл = mL"""
# Where a scale's zero lies, in kelvins.
_ZEROS = {"celsius": Fraction("273.15"), "fahrenheit": Fraction("459.67") * 5 / 9}
# A prefix and a symbol may also spell a word, or a time of day.
_NOT_UNITS = frozenset(
    ["am", "as", "al", "PM", "dam", "das", "dal", "ah", "Pm", "Ms", "abar", "yes"]
)


def _measure_of(word: str) -> Measure | None:
    """What a symbol such as `mA` or a name such as `Kilometres` stands for."""
    symbols, names = _tables()
    if word in symbols or len(word) < 3:
        return symbols.get(word)
    return names.get(word.lower()) or names.get(word.lower().removesuffix("s"))


@functools.cache
def _tables() -> tuple[dict[str, Measure], dict[str, Measure]]:
    """Units by their symbol, in which case matters, and by their name, in which it does not."""
    symbols: dict[str, Measure] = {}
    names: dict[str, Measure] = {}
    prefixes = [prefix.split() for prefix in _PREFIXES.split(",")]
    for table in (_PREFIXABLE, _OTHERS):
        for entry in re.split("[;\n]", table.strip()):
            spellings, _, definition = entry.partition("=")
            symbol, *own_names = spellings.split()
            measure = _defined(symbol, definition, symbols)
            for short, long, power in prefixes if table is _PREFIXABLE else ():
                scaled = measure._replace(size=measure.size * Fraction(10) ** int(power))
                symbols.setdefault(short + symbol, scaled)
                names |= {long + name: scaled for name in own_names}
            symbols |= dict.fromkeys([symbol, *own_names], measure)
            names |= dict.fromkeys([symbol, *own_names], measure)
    # People also write Kg, KM, kwh and kgs.
    names |= {symbol.lower(): symbols[symbol] for symbol in ("km", "kg", "cm", "mL", "kWh", "kHz")}
    symbols |= {"Kg": symbols["kg"], "KG": symbols["kg"], "Km": symbols["km"], "KM": symbols["km"]}
    symbols |= {"KJ": symbols["kJ"], "KW": symbols["kW"], "KB": symbols["kB"], "hz": symbols["Hz"]}
    return (
        {symbol: measure for symbol, measure in symbols.items() if symbol not in _NOT_UNITS},
        {name: measure for name, measure in names.items() if len(name) > 1 and name != "in"},
    )


def _defined(symbol: str, definition: str, known: dict[str, Measure]) -> Measure:
    measure = _ONE if definition else Measure(Fraction(1), ((symbol, 1),))
    for factor in definition.split():
        base, _, power = factor.partition("^")
        other = Measure(Fraction(base), ()) if base[0].isdigit() else known[base]
        measure = measure.times(other, int(power or 1))
    return measure


@dataclass(frozen=True, slots=True)
class Unit:
    """A size in base units, or else the nouns that were counted."""

    measure: Measure = _ONE
    nouns: frozenset[str] = frozenset()
    zero: Fraction = Fraction(0)  # of a scale of temperature, in kelvins
    # Letters after a number may also be variables. These say how likely they are to be a unit.
    is_plausible: bool = True  # true of `5 m`, but not of `5m`
    is_evident: bool = True  # true of `5 m/s` and `5 mA`, but not of `5 m`

    @property
    def dimensions(self) -> tuple[tuple[str, int], ...]:
        return self.measure.dimensions

    def factor_to(self, other: "Unit") -> Fraction | None:
        """What an amount is multiplied by to be in the other unit; None if the two conflict."""
        if self.dimensions and other.dimensions:
            is_alike = self.dimensions == other.dimensions
            return self.measure.size / other.measure.size if is_alike else None
        own, others = self.dimensions or self.nouns, other.dimensions or other.nouns
        if own and others and self.nouns.isdisjoint(other.nouns):
            return None
        return Fraction(1)

    def shift_to(self, other: "Unit") -> Fraction:
        """What is then added, between two scales of temperature."""
        if not (self.dimensions and other.dimensions):
            return Fraction(0)
        return (self.zero - other.zero) / other.measure.size


def is_unit_name(word: str) -> bool:
    return word == "per" or _measure_of(word) is not None


def read_unit(text: str) -> Unit | None:
    """The unit that words such as `square feet` or `km/h` name; None if they say something else."""
    text = _TEMPERATURE.sub(lambda found: "celsius" if found[1] in "Cc" else "fahrenheit", text)
    text = _SPLIT_PREFIX.sub(lambda found: found[1] or {"m": "m ", "mu ": "u"}[found[0]], text)
    pieces = ["/" if p == "per" else p for p in _PIECE.findall(text) if p not in "*.-(){}"]
    if not 0 < len(pieces) <= _MAX_WORDS:
        return None
    factors, rest = _leading_factors(pieces)
    if not all(_may_follow_a_count(piece) for piece in rest):
        return None
    measure = _ONE
    for factor, power in factors:
        measure = measure.times(factor, power)
    names = [piece for piece in pieces if piece.islower() and len(piece) > 2]  # `5 candy bars`
    nouns = {p.lower() for p in (*names, *rest) if p[0].isalpha()} - _FILLER - _POWERS.keys()
    zero = _ZEROS.get(pieces[0].lower(), Fraction(0)) if len(factors) == 1 else Fraction(0)
    return Unit(measure, frozenset(map(_stem, nouns)), zero)


def _leading_factors(pieces: list[str]) -> tuple[list[tuple[Measure, int]], list[str]]:
    """The known units that the pieces start with, each with its power, and the other pieces."""
    factors: list[tuple[Measure, int]] = []
    sign = power = 1
    for index, piece in enumerate(pieces):
        # In `5 in total` and `5 dollars in all`, `in` is no inch.
        following = pieces[index + 1] if index + 1 < len(pieces) else ""
        known = None if piece == "in" and following.isalpha() else _measure_of(piece)
        if known:
            factors.append((known, sign * power))
            power = 1
        elif piece == "/":
            sign = -1
        elif factors and (piece[0] == "^" or piece in ("squared", "cubed")):
            measure, so_far = factors.pop()
            exponent = _POWERS.get(piece) or int(piece.replace(" ", "").strip("^{}") or 1)
            factors.append((measure, so_far * exponent))
        elif piece in _POWERS and not piece.endswith("ed"):
            power = _POWERS[piece]
        else:
            return factors, pieces[index:]
    return factors, []


def _may_follow_a_count(piece: str) -> bool:
    if piece[0].isalpha():
        is_hedge = not piece.isascii() and _CHANGES_A_COUNT.search(in_english(f" {piece} "))
        return piece.lower() not in NOT_A_NOUN and not is_hedge
    return piece == "/" or (piece[0] == "^" and len(piece) > 1)


def _stem(word: str) -> str:
    """The same letters for a noun and its plural."""
    return re.sub(r"(?<=..)(?:ies|y)$|(?<=...)(?:es|e|s)$", "", word)
