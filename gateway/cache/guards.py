"""What two questions must share beside a high score, as embeddings hardly see it. The words are English."""

import re
from typing import NamedTuple

# Such a text may quote what it asks about, and there no word is empty.
_QUOTES = re.compile(r"""[:"`“”‘«»\n]|(?<!\w)'""")  # noqa: RUF001
# Each is applied in turn, to both texts.
_REWRITES = tuple(
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"^(?:(?:hi|hello|hey|please)[,.!]? )+", ""),
        (r"[,.?]? (?:please|thanks|thank you)[.!?]?$", ""),
        (r"^(?:(?:can|could|would) you (?:please )?|do you know |I (?:want|need|would like) to know )", ""),
        (r"^(?:tell me|explain(?: to me)?) ", ""),
        (r"\bhow (?:do I|can I|would I|to) ", "how "),
        (r"\b(what|who|when|where|why|how|there|it)'s\b", r"\1 is"),
        (r"\b(?:can't|cannot)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
        # Not the point in `a.b`, nor the mark in `5!`.
        (r"(?<=\w)[?.,]+(?= |$)", ""),
    )
)
# A sign keeps the spaces beside it: `/ tmp` is not `/tmp`.
_TOKEN = re.compile(r"\d+|[^\W\d]+| ?[^\w\s] ?")
_PLURAL = re.compile(r"(?<=\w{3})(?<!s)s$")
# They only wrap a question, so either text may have them, in any place.
_EMPTY = frozenset(("a", "an", "the", "is", "are", "do", "does", "what", "which", "there", "any", "some"))
# One text may leave these out, but may not have others in their place, or put them before other words.
_LINKS = frozenset(("of", "for", "in", "on", "at", "about", "that", "my", "your", "this"))


class _Reading(NamedTuple):
    words: list[str]
    # Each with the number of words before it.
    links: set[tuple[int, str]]


def may_mean_the_same(one: str, other: str) -> bool:
    """Opposites score as high as synonyms, so every word that says something must be there, in its place."""
    if _QUOTES.search(one) or _QUOTES.search(other):
        return one.strip() == other.strip()
    first, second = _read(one), _read(other)
    return first.words == second.words and (first.links <= second.links or second.links <= first.links)


def _read(text: str) -> _Reading:
    text = text.strip().replace("’", "'")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    reading = _Reading([], set())
    for number, token in enumerate(_TOKEN.findall(text)):
        # In a short word or inside one, a capital says something: `-D`, `vitamin A`, `5 MW`.
        is_plain = token.istitle() and (len(token) > 3 or not number)
        word = token.lower() if is_plain or token == "I" else token
        follows_sign = reading.words and not reading.words[-1].isalnum()
        if word in _LINKS:
            reading.links.add((len(reading.words), word))
        elif word not in _EMPTY or follows_sign:
            reading.words.append(_PLURAL.sub("", word))
    return reading
