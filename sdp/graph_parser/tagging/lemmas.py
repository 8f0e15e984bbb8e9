"""A lemmatiser: the longest known suffix of a form selects, for its tag, a rule that edits it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from os.path import commonprefix
from typing import NamedTuple
from unicodedata import normalize

_MAX_SUFFIX_LENGTH = 6
#: A rule for a suffix must correct this many distinct forms. Otherwise they become exceptions.
_MIN_GAIN = 2
#: Starts the key of an exception, which matches only the whole form. No token contains it.
_FORM_START = "\t"


class LemmaRule(NamedTuple):
    lowercases: bool
    #: Whether the stem starts after the last hyphen, as DM's lemma of `state-owned` is `own`.
    drops_modifier: bool
    removed_length: int
    suffix: str

    @classmethod
    def derive_from_pair(cls, form: str, lemma: str) -> "LemmaRule":
        flags = lemma == lemma.lower(), _is_hyphenated(form) and "-" not in lemma
        stem = cls(*flags, 0, "").edit_form(form)
        kept_length = len(commonprefix([stem, lemma]))  # noqa: RUF071 (characters, not paths)
        return cls(*flags, len(stem) - kept_length, lemma[kept_length:])

    def edit_form(self, form: str) -> str:
        stem = form.rpartition("-")[2] if self.drops_modifier else form
        stem = stem.lower() if self.lowercases else stem
        return stem[: max(len(stem) - self.removed_length, 0)] + self.suffix or form


#: The rules by `_get_table_name`, then by lower-case suffix or by `_FORM_START` and the form.
LemmaRules = dict[str, dict[str, LemmaRule]]


def lemmatize_form(form: str, tag: str, rules: LemmaRules) -> str:
    """Return the lemma of `form`, or `form` itself if no rule matches. It is in NFC."""
    form = normalize("NFC", form)
    return _apply_rules(form, rules.get(_get_table_name(form, tag), {}))


def _is_hyphenated(form: str) -> bool:
    return "-" in form[1:-1]


def _get_table_name(form: str, tag: str) -> str:
    return f"{tag}\thyphenated" if _is_hyphenated(form) else tag


def _apply_rules(form: str, rules: Mapping[str, LemmaRule]) -> str:
    suffix = form.lower()[-_MAX_SUFFIX_LENGTH:]
    for key in (_FORM_START + form, *(suffix[start:] for start in range(len(suffix) + 1))):
        if key in rules:
            return rules[key].edit_form(form)
    return form


def learn_lemma_rules(tokens: Iterable[tuple[str, str, str]], initial: LemmaRules) -> LemmaRules:
    """Extend `initial` so that each form and tag of `tokens` gets its most frequent lemma.

    `tokens` yields a form, its tag and its lemma. A table of `initial` gains only exceptions, since
    a small fine-tuning set is weaker evidence for a suffix than the original data was.
    """
    lemmas_by_table: dict[str, dict[str, str]] = defaultdict(dict)
    for (form, tag, lemma), _ in Counter(tokens).most_common():
        lemmas_by_table[_get_table_name(form, tag)].setdefault(form, lemma)
    tables = dict(initial)
    for name, lemmas in lemmas_by_table.items():
        rules = initial[name] if name in initial else _learn_suffix_rules(lemmas)
        tables[name] = rules | {
            _FORM_START + form: LemmaRule.derive_from_pair(form, lemma)
            for form, lemma in lemmas.items()
            if _apply_rules(form, rules) != lemma
        }
    return tables


def _learn_suffix_rules(lemmas: Mapping[str, str]) -> dict[str, LemmaRule]:
    """Give a suffix its forms' most frequent rule, if that is better than a shorter suffix's."""
    rules: dict[str, LemmaRule] = {}
    for length in range(_MAX_SUFFIX_LENGTH + 1):
        pairs_by_suffix = defaultdict(list)
        for form, lemma in lemmas.items():
            if len(form) >= length:
                pairs_by_suffix[form[len(form) - length :].lower()].append((form, lemma))
        for suffix, pairs in pairs_by_suffix.items():
            if len(pairs) >= _MIN_GAIN:
                counts = Counter(LemmaRule.derive_from_pair(*pair) for pair in pairs)
                ((rule, _),) = counts.most_common(1)
                gain = sum(
                    (rule.edit_form(form) == lemma) - (_apply_rules(form, rules) == lemma)
                    for form, lemma in pairs
                )
                if gain >= _MIN_GAIN:
                    rules[suffix] = rule
    return rules
