"""What two questions must share beside a high score: every character, but for a few empty English words.

Embeddings hardly see a bracket, a capital, a pronoun or an article, and each can change the answer.
"""

import re

# Such a text may quote what it asks about, and there no word is empty.
_QUOTES = re.compile(r"""[:"`“”‘«»\n]|(?<!\w)'""")  # noqa: RUF001
_OPENERS = (
    "what|which|who|when|where|why|how|is|are|do|does|did|can|could|should|tell|explain|give|write|list|show"
)
# Each is applied in turn, to both texts.
_REWRITES = tuple(
    (re.compile(pattern, re.IGNORECASE | re.ASCII), replacement)
    for pattern, replacement in (
        (r"^(?:hi|hello|hey)[,.!] ", ""),
        (r"^please,? ", ""),
        (r"^(?:can|could) you (?:please )?(?=tell me |explain )", ""),
        (r"[,.?] (?:please|thanks|thank you)[.!?]?$", ""),
        (r"(?<=\w)(?:\?+|\.)$", ""),
        (r"^(what|who|when|where|why|how)'s ", r"\1 is "),
        (r"^how (?:do I|can I|to) ", "how do I "),
        (r"\bcan't\b", "cannot"),
        (r"\bwon't\b", "will not"),
        (r"\b(do|does|did|is|are)n't\b", r"\1 not"),
    )
)
_OPENER = re.compile(rf"^(?:{_OPENERS.title()}) ")


def may_mean_the_same(one: str, other: str) -> bool:
    return _essence(one) == _essence(other)


def _essence(text: str) -> str:
    text = text.strip().replace("’", "'")
    if _QUOTES.search(text):
        return text
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _OPENER.sub(lambda word: word[0].lower(), text)
