"""SQL text as Query actions. sqlglot is imported when the first statement is read."""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise, takewhile
from typing import TYPE_CHECKING

from gateway.policy.actions import UNRESOLVED, Query, Unknown

if TYPE_CHECKING:
    from sqlglot import exp
    from sqlglot.tokenizer_core import Token

MAX_TEXT = 200_000
_MAX_PARSED_TOKENS = 4000  # of one text; further statements are read by their keywords
_MAX_NESTING = 6  # of brackets: the parser backtracks, and its time can double with each level
_NODES_A_TOKEN = 10  # stops other backtracking, such as over a chain of joins
_MAX_QUOTING = 4  # of SQL inside a string that is executed
_CHANGES = frozenset(["drop", "truncate", "delete", "update", "insert", "alter", "grant", "revoke", "merge", "kill"])
_DEFINES = frozenset(["alter", "create", "grant", "revoke", "show", "comment"])  # a later DELETE is no statement
_EXECUTES = frozenset(["do", "exec", "execute", "prepare", "explain"])
_PARSED = frozenset(["select", "with", "insert", "update", "delete", "merge"])
_VERBS = _CHANGES | _DEFINES | _EXECUTES | _PARSED | {"begin", "start", "set", "use", "copy", "if", "declare", "call"}
_KINDS = frozenset(["table", "database", "schema", "keyspace", "user", "role", "index", "view", "system", "owned"])
_BEFORE_A_NAME = _KINDS | {"from", "join", "into", "update", "truncate", "exists", "only", "on", "to", "column", ","}
_NO_NAME = _BEFORE_A_NAME - {"user", "role"} | {"if", "not", "all", "select", "insert", "delete", "by"}
_KILLERS = frozenset(["pg_terminate_backend", "pg_cancel_backend"])
_LOSES_NO_ROWS = frozenset(["constraint", "default", "not", "index", "key", "foreign", "primary", "check"])
# Quoted text and comments are matched too, so that a line inside them is not taken for a command to the client.
_CLIENT_LINE = re.compile(
    r"^[ \t]*(?:\\[a-z][^\\\n]*|\.[a-z].*|go[ \t\r]*|delimiter .*)$"
    r"""|(?P<kept>'[^']*'|"[^"]*"|`[^`]*`|--.*|/\*(?s:.*?)(?:\*/|\Z)|\$\$(?s:.*?)\$\$)""",
    re.I | re.M,
)
_MYSQL_CODE_COMMENT = re.compile(r"/\*M?!\d*+(.*?)(?:\*/|\Z)", re.S)
_LEADING_WORD = re.compile(r'(?:[\s(;]|--[^\n]*+|/\*(?s:.*?)\*/)*+([A-Za-z]+)(?:[\s"`]|/\*)')

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it would print each statement that it has no grammar for


def leading_verb(text: str) -> str:
    """As it is written; empty unless the text starts as SQL does."""
    match = _LEADING_WORD.match(text[:MAX_TEXT])
    return match[1] if match and match[1].lower() in _VERBS else ""


@lru_cache(maxsize=32)
def sql_actions(text: str, client: str = "", dialect: str = "", depth: int = 0) -> tuple[Query | Unknown, ...]:
    """Without a dialect the text is read as PostgreSQL, or else as MySQL."""
    from sqlglot import Dialect
    from sqlglot.errors import TokenError

    if len(text) > MAX_TEXT or depth > _MAX_QUOTING:
        return (Unknown("the SQL is too large or too deeply nested to read"),)
    text = _CLIENT_LINE.sub(lambda match: match["kept"] or ";", text)
    text = _MYSQL_CODE_COMMENT.sub(r" \1 ", text).replace(UNRESOLVED, "_computed_")
    for name in [dialect] if dialect else ["postgres", "mysql"]:
        try:
            tokens = Dialect.get_or_raise(name).tokenize(text)
        except TokenError:
            continue
        return tuple(_Script(text, client, name, depth).actions(tokens))
    if _CHANGES.isdisjoint(re.findall("[a-z]+", text.lower())):
        return ()
    return (Unknown("the SQL has an unclosed quote or comment, which could hide a statement"),)


class _Script:
    def __init__(self, text: str, client: str, dialect: str, depth: int) -> None:
        self._text = text
        self._client = client
        self._dialect = dialect
        self._depth = depth
        self._tokens_left = _MAX_PARSED_TOKENS

    def actions(self, tokens: list["Token"]) -> Iterator[Query | Unknown]:
        for is_separator, statement in groupby(tokens, lambda token: _keyword(token) == ";"):
            if not is_separator:
                yield from self._statement(list(statement))

    def _statement(self, tokens: list["Token"]) -> Iterator[Query | Unknown]:
        words = [_keyword(token) for token in tokens]
        if words[0] == "explain" and "analy" not in self._source(tokens).lower():
            yield self._query("explain", tokens)
            return
        # The tokeniser gives all that follows EXECUTE as one string, which may hold just another.
        if words[0] in _EXECUTES or words == [""] or "execute" in words:
            for token in filter(_is_string, tokens):
                yield from sql_actions(token.text, self._client, self._dialect, self._depth + 1)
        if not _KILLERS.isdisjoint(words):
            yield self._query("kill", tokens)
        tree = self._parse(tokens, words) if words[0] in _PARSED else None
        if tree is None:
            yield from self._by_keywords(tokens, words)
        else:
            yield from self._by_tree(tree, tokens)

    def _parse(self, tokens: list["Token"], words: list[str]) -> "exp.Expr | None":
        from sqlglot import Dialect, exp

        self._tokens_left -= len(tokens)
        if self._tokens_left < 0 or _nesting(words) > _MAX_NESTING:
            return None
        try:
            tree = (
                Dialect.get_or_raise(self._dialect)
                .parser(max_nodes=_NODES_A_TOKEN * len(tokens))
                .parse(tokens, self._text)[0]
            )
        except Exception:  # the parser raises more than its own errors on text that it does not expect
            return None
        return tree if isinstance(tree, exp.Query | exp.DML) else None

    def _by_tree(self, tree: "exp.Expr", tokens: list["Token"]) -> Iterator[Query]:
        from sqlglot import exp

        changes: list[exp.Expr] = list(tree.find_all(exp.Delete, exp.Update, exp.Insert, exp.Merge))
        for node in changes or [tree]:
            where = node.args.get("where")
            # `WHERE 1 = 1` chooses nothing.
            has_where = bool(where and where.find(exp.Column)) or bool(node.find_ancestor(exp.Merge))
            tables = [".".join(part.name for part in table.parts).lower() for table in node.find_all(exp.Table)]
            objects = tuple(dict.fromkeys(filter(None, tables)))
            verb = node.key if changes else "select"
            yield Query(verb, objects, has_where, self._source(tokens), _values(tokens), self._client)

    def _by_keywords(self, tokens: list["Token"], words: list[str]) -> Iterator[Query]:
        """For definitions, procedural code and whatever else the parser refuses. T-SQL needs no semicolons."""
        starts = [0]
        for index, (before, word) in enumerate(pairwise(words), 1):
            following = words[index + 1 : index + 2]
            is_clause = words[starts[-1]] in _DEFINES and following not in (["table"], ["database"], ["from"])
            is_name = before in ("for", "on", "do", "key", ".", "as") or following == ["("]
            if word in _CHANGES and not is_clause and not is_name:
                starts.append(index)
        for start, end in pairwise([*starts, len(tokens)]):
            verb = words[start]
            own = words[start:end]
            drops = any(word == "drop" and after not in _LOSES_NO_ROWS for word, after in pairwise(own))
            if verb == "alter" and (drops or "truncate" in own):
                yield self._query("drop", tokens[start:end])
            elif verb == "alter" and "delete" in own and "on" not in own:
                yield self._query("delete", tokens[start:end])
            if verb.isalpha():
                yield self._query(verb, tokens[start:end])

    def _query(self, verb: str, tokens: list["Token"]) -> Query:
        words = [_keyword(token) for token in tokens]
        head = list(takewhile(lambda word: word not in ("where", "set", "values", "("), words))
        objects: list[str] = []
        for before, word, token in zip(head, head[1:], tokens[1:], strict=False):
            if before == "." and objects:
                objects[-1] += "." + token.text.lower()
            elif before in _BEFORE_A_NAME and word not in _NO_NAME:
                objects.append(token.text.lower())
        kind = next((word for word in words[1:4] if word in _KINDS), "")
        text = self._source(tokens)
        return Query(verb, tuple(objects), "where" in words, text, _values(tokens), self._client, kind)

    def _source(self, tokens: list["Token"]) -> str:
        return self._text[tokens[0].start : tokens[-1].end + 1]


def _is_string(token: "Token") -> bool:
    return token.token_type.name.endswith("STRING")


def _keyword(token: "Token") -> str:
    """Empty for what is quoted."""
    return "" if _is_string(token) or token.token_type.name == "IDENTIFIER" else token.text.lower()


def _values(tokens: list["Token"]) -> tuple[str, ...]:
    return tuple(token.text for token in tokens if _is_string(token) or token.token_type.name == "NUMBER")


def _nesting(words: list[str]) -> int:
    depth = deepest = 0
    for word in words:
        depth += (word in ("(", "[", "{", "case")) - (word in (")", "]", "}", "end"))
        depth = max(depth, 0)
        deepest = max(deepest, depth)
    return deepest
