"""Values that the name before them gives away, in settings, code, headers, flags and prose."""

import re

from gateway.base.redact.names import Promise, promise_of
from gateway.base.redact.syntax import BLANK, NEWLINE, QUOTE, SecretSpan, true_start
from gateway.base.redact.values import is_example, is_key, is_password, looks_random

_LONGEST_NAME = 64
_LONGEST_COOKIES = 400
_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

_PARTS = {
    b"QUOTE": QUOTE,
    b"BLANKS": BLANK + rb"{0,60}+",
    b"BLANK": BLANK,
    # What a viewer puts before a line: a number, a file's name, a diff's sign.
    b"NEXT_LINE": BLANK + rb"{0,8}+" + NEWLINE + rb"(?:[^\n\"\\]|\\{1,4}+[tu]){0,120}?",
}
_LINK = rb"""
    (?P<rest> [\w-]{0,40}+ ) (?: [ ]\d(?=:) )?
    (?:
        QUOTE? ,? (?: BLANKS | NEXT_LINE ) QUOTE? value QUOTE? BLANKS [=:]  # a name and a value as two fields
      | QUOTE [ ] \{ NEXT_LINE default BLANKS =                             # a variable in Terraform
      | =\( QUOTE [\w@.-]{1,60}+ QUOTE ,                                    # a user and a password, as a pair
      | </key> (?: BLANKS | NEXT_LINE ) <string>
      | : [ ] [>|]-? NEXT_LINE [ ]{2} (?=[\w+/-]{12})                       # a block in YAML
      | (?P<closed> QUOTE )? \]? BLANKS
        (?: (?: :[ ]? | (?<=[ ]) ) &?[Ss]tr(?:ing)? [ ] (?==) )?            # a declared type
        (?P<sign> :?= (?![=>~]) | => | \?= | \|\|=? | \?\? | :-? (?!:) | > | (?<=[ ]) \| | (?<=[ ]) is:? (?=[ ])
                | [,(] (?= BLANKS QUOTE ) )
      | (?= BLANK ) (?P<spaced>)
    )
    BLANKS
    (?: (?: \[\]byte\( | [br] ) (?= QUOTE ) )?
    (?P<quote> QUOTE )?
    (?: (?: [Bb]earer | Basic | [Tt]oken | SSWS | Bot | ApiKey ) [ ] )?
"""
for _part, _pattern in _PARTS.items():
    _LINK = _LINK.replace(_part, _pattern)
_AFTER_NAME = re.compile(_LINK, re.VERBOSE)

_KEY = re.compile(rb"(?:[\w+/~%-]|[.:](?=[\w+/-])|\\{1,4}+/){12,8192}+={0,2}+(?![\w(\[])")
_QUOTED = re.compile(rb"""(?:[^\x00-\x1f"'`\\]|\\{1,4}+u00[23][\da-f]){6,400}+(?=\\{0,7}+["'`])""")
_BARE = re.compile(rb"""[^\x00-\x20"'`\\<;,]{6,400}+(?![^\x00-\x20"'`\\<;,])""")
_NEXT_PARAMETER = re.compile(rb"&[a-z_]{2,30}=")
_EXPRESSION = re.compile(rb"[!&*(\[{@:]{0,3}([A-Za-z_$][\w$]*+)(?:[(\[)\]}:=|]|\??\.[A-Za-z_$#]|->|&&|\?|$)")
_ATTRIBUTE = re.compile(rb"[a-z_]+\.[a-z_]{2,}(?:$|[.(\[])")
# Such as `hunter22`, but neither the variable `password2` nor the type `bytes32`.
_WORD_AND_NUMBER = re.compile(rb"(?!.*(?:pass|pw|secret))[a-z]{4,}+(?!(?:8|16|32|64|128|256)$)\d+", re.IGNORECASE)
_STRAY_BRACKET = re.compile(rb"[^(\[{]*?(?=[)\]}]+$)")


def named_secret(data: bytes, hint: int) -> SecretSpan | None:
    """The value, if it is secret, of the name that has a hint such as `key` or `pass` at this place."""
    link = _AFTER_NAME.match(data, hint)
    if not link:
        return None
    before = data[max(0, hint - _LONGEST_NAME) : hint]
    name_start = true_start(data, hint - len(before) + len(before.rstrip(_NAME_BYTES)))
    name = data[name_start : link.end("rest")]
    promise = promise_of(_with_qualifier(data, name_start, name))
    if promise is Promise.NOTHING:
        return None
    if link["sign"] == b"," and not link["closed"]:
        return None
    if promise is Promise.IN_LINK:
        is_in_query = data.endswith((b"?", b"&", b"&amp;", b"u0026"), 0, name_start)
        key = _key(data, link) if is_in_query else None
        return key and key._replace(signs_link=name != b"key")
    if promise is Promise.IN_COOKIE:
        is_in_cookie = b"ookie" in data[max(0, hint - _LONGEST_COOKIES) : hint] and link["sign"] == b"="
        return _key(data, link) if is_in_cookie else None
    if promise is Promise.IF_PADDED:
        key = _key(data, link)
        return key if key and data.endswith(b"=", 0, key.end) else None
    if promise is Promise.KEY:
        return _key(data, link)
    if link["quote"]:
        return _quoted_password(data, link, promise)
    return _bare_password(data, link, name) or _key(data, link)


def _with_qualifier(data: bytes, start: int, name: bytes) -> bytes:
    """In prose, what kind of key it is stands in the word before."""
    if name not in (b"key", b"Key") or not data.endswith(b" ", 0, start):
        return name
    before = data[max(0, start - _LONGEST_NAME) : start - 1]
    return before[len(before.rstrip(_NAME_BYTES)) :] + b" " + name


def _key(data: bytes, link: re.Match[bytes]) -> SecretSpan | None:
    value = _KEY.match(data, link.end())
    if not value or not is_key(value[0]) or _ATTRIBUTE.match(value[0]):
        return None
    return SecretSpan(*value.span())


def _quoted_password(data: bytes, link: re.Match[bytes], promise: Promise) -> SecretSpan | None:
    value = _QUOTED.match(data, link.end())
    if not value:
        return _key(data, link)
    if link["spaced"] is not None and link["quote"] == b"`":  # prose that names some code
        return None
    if b" " in value[0]:
        is_phrase = promise is Promise.PHRASE and link["sign"] == b"=" and not is_example(value[0])
        return SecretSpan(*value.span()) if is_phrase and value[0].replace(b" ", b"").isalnum() else None
    return SecretSpan(*value.span()) if is_password(value[0]) else None


def _bare_password(data: bytes, link: re.Match[bytes], name: bytes) -> SecretSpan | None:
    bare = _BARE.match(data, link.end())
    if not bare or (link["closed"] and link["sign"] != b">"):
        return None
    value = _NEXT_PARAMETER.split(bare[0], 1)[0]
    if enclosed := _STRAY_BRACKET.match(value):
        value = enclosed[0]
    is_setting = name.startswith(b"-") or (name.isupper() and data[link.end() - 1 : link.end()] == b"=")
    if not is_password(value) or (not is_setting and _is_code(value)):
        return None
    if link["spaced"] is not None and not is_setting and not (len(value) >= 8 and looks_random(value)):
        return None
    return SecretSpan(bare.start(), bare.start() + len(value))


def _is_code(value: bytes) -> bool:
    """Such as `self.password2` or `read(path)`."""
    expression = _EXPRESSION.match(value)
    if not expression:
        return False
    if _ATTRIBUTE.match(value):
        return True
    if _WORD_AND_NUMBER.fullmatch(value):
        return False
    if len(expression[1]) <= 3:  # as in minified code
        return b"." in value or len(value) < 10
    return not looks_random(value)
