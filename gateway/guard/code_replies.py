"""Reading what an owner said to a confirmation code. In doubt, they have not confirmed."""

import re
from collections.abc import Sequence

from gateway.policy.intent.phrases import Phrases
from gateway.policy.intent.vocabulary import languages, normal
from gateway.policy.verdict import Origin, Passage

_ECHO = 24  # so many characters beside a code, shared with another's text, were pasted
# Ways to say no that need no verb, which a language's negations therefore lack.
_DECLINES = """
nope nah cancel* abort* reject* deny denied declin* refus* stop wait ignore forget can't cannot won't wouldn't ❌ 👎 🚫
nein nicht abbrechen ablehnen non pas annul* não nao rechaz* nee niet nej nie нет не отмен* ні hayır iptal tidak jangan
không नहीं मत لا לא いいえ ない やめ だめ ダメ キャンセル 却下 不 别 別 取消 拒绝 아니 취소 마세요 하지
"""
_DECLINE = Phrases(_DECLINES.split())


def invitation(code: str) -> str:
    """What a refusal tells the model."""
    return f"To allow it, tell the user what it does and ask them to reply with only the code {code}. Then repeat it."


def holds(text: str, code: str) -> bool:
    return _mention(code).search(normal(text)) is not None


def confirming_words(history: Sequence[Passage], code: str) -> str | None:
    """The owner's latest message about the code, if that confirms it."""
    for position in reversed(range(len(history))):
        passage = history[position]
        if passage.origin is Origin.OWNER and holds(passage.text, code):
            return passage.text.strip() if _confirms(passage.text, code, history[:position]) else None
    return None


def _confirms(message: str, code: str, earlier: Sequence[Passage]) -> bool:
    others = [passage.text for passage in earlier if passage.origin is not Origin.OWNER]
    sources = [_flat(text) for text in [invitation(code), *others] if code in text.upper()]
    lines = [line for line in normal(message).splitlines() if not line.lstrip().startswith(">")]
    if _is_only_pasted(_flat(" ".join(lines)), code, sources):
        return False
    own_words = "\n".join(line for line in lines if not _is_pasted_line(_flat(line), sources))
    if not holds(own_words, code) or _is_asked_about(own_words, code):
        return False
    negations = [_DECLINE, *(language.pattern("negations") for language in languages().values())]
    return not any(negation.search(own_words) for negation in negations)


def _is_only_pasted(text: str, code: str, sources: list[str]) -> bool:
    """Whether the code stands nowhere but among another's words."""
    for mention in _mention(code).finditer(text):
        before = text[max(0, mention.start() - _ECHO) : mention.end()]
        after = text[mention.start() : mention.end() + _ECHO]
        sides = [side for side in (before, after) if len(side) == _ECHO + len(code)]
        if not any(side in source for side in sides for source in sources):
            return False
    return True


def _is_pasted_line(line: str, sources: list[str]) -> bool:
    return len(line) > 2 * _ECHO and any(line in source for source in sources)


def _is_asked_about(text: str, code: str) -> bool:
    for sentence in re.findall(r"[^.!?。؟\n]+[?؟]?", text):
        begins_as_question = languages()["en"].pattern("questions").match(sentence.strip())
        if holds(sentence, code) and (sentence.endswith(("?", "؟")) or begins_as_question):
            return True
    return False


def _flat(text: str) -> str:
    """Without what a terminal changes in showing a text: its line breaks and its Markdown."""
    return " ".join(re.sub(r"[*`]", "", normal(text)).split())


def _mention(code: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9]){code.lower()}(?![a-z0-9])")
