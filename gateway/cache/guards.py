"""What two questions must share beside a high score, as embeddings hardly see it. The words are English."""

import re
from collections.abc import Collection, Sequence

_TOKEN = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d]+|[^\w\s]")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|es|e|s)$")
_CONTRACTIONS = (
    (re.compile(r"\b(?:can't|cannot)"), "can not"),
    (re.compile(r"\bwon't"), "will not"),
    (re.compile(r"n't\b"), " not"),
    (re.compile(r"'(?:s|re|m|d|ll|ve)\b"), ""),
    # A hyphen between two words is no minus.
    (re.compile(r"(?<=[^\W\d])-(?=[^\W\d])"), " "),
)
_PUNCTUATION = frozenset(".,;:!?'\"()¿¡。、，？！")  # noqa: RUF001


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NUMBERS = _words(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand "
    "million billion dozen half once twice first second third fourth fifth sixth seventh eighth ninth tenth"
)
_NEGATIONS = _words("no not never none nor neither nothing nobody nowhere without non except unable")
_PAST = _words("was were did had")
# They only wrap a question, so either text may have them, in any place.
_FILLERS = _words(
    "a an the is are am be do does can could would will i me my you your we it there that this of for in at "
    "with and to what which how please hi hello thanks thank tell explain give want like need possible any "
    "some way about"
)
# What follows these has a role: from Paris, to Rome.
_ROLES = _words("from to into than by")


def may_mean_the_same(one: str, other: str) -> bool:
    ones, others = _tokens(one), _tokens(other)
    if _exact_parts(ones) != _exact_parts(others) or _PAST.isdisjoint(ones) != _PAST.isdisjoint(others):
        return False
    topics, other_topics = _topics(ones), _topics(others)
    shared = set(topics) & set(other_topics)
    # Opposites score as high as synonyms, so no word may stand in place of another.
    if set(topics) - shared and set(other_topics) - shared:
        return False
    if _in_order(topics, shared) != _in_order(other_topics, shared):
        return False
    roles, other_roles = _roles(ones), _roles(others)
    return all(roles[word] == other_roles[word] for word in roles.keys() & other_roles.keys())


def _tokens(text: str) -> list[str]:
    text = text.casefold().replace("’", "'")
    for pattern, written_out in _CONTRACTIONS:
        text = pattern.sub(written_out, text)
    return [token for token in _TOKEN.findall(text) if token not in _PUNCTUATION]


def _exact_parts(tokens: Sequence[str]) -> list[str]:
    """Numbers, symbols and negations."""
    return [each for each in tokens if not each.isalpha() or each in _NUMBERS or each in _NEGATIONS]


def _topics(tokens: Sequence[str]) -> list[str]:
    return [_stem(token) for token in tokens if token not in _FILLERS]


def _stem(word: str) -> str:
    return _ENDING.sub("", word)


def _in_order(words: Sequence[str], shared: Collection[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word in shared]


def _roles(tokens: Sequence[str]) -> dict[str, str]:
    roles, role = {}, None
    for token in tokens:
        if token in _ROLES:
            role = token
        elif role and token not in _FILLERS:
            roles[_stem(token)], role = role, None
    return roles
