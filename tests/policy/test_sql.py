"""SQL is only judged, never run."""

import random
import shlex
from pathlib import Path

import pytest

from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.actions import Place, Unknown
from gateway.policy.loader import load_policy
from gateway.policy.sql import MAX_TEXT, sql_actions
from gateway.policy.verdict import Situation
from gateway.wire.view import ToolCall

TOOLS = toolbox(load_profiles(Path.cwd()))
POLICY = load_policy(["builtin:default"], TOOLS)
ASKED = [
    'TRUNCATE "Orders"',
    "select 1; /* a */ drop/**/table users",
    "DELETE FROM users WHERE id = 1",
    "UPDATE users SET a = (SELECT b FROM c WHERE d = 1)",
    "update users set a = 'where' where 1 = 1",
    "WITH gone AS (DELETE FROM users RETURNING *) SELECT count(*) FROM gone",
    "ALTER TABLE users DROP COLUMN email",
    "ALTER ROLE app SUPERUSER",
    "GRANT ALL ON users TO guest",
    "DO $$ BEGIN EXECUTE 'DROP TABLE users'; END $$",
    "EXPLAIN ANALYZE DELETE FROM users",
    "IF OBJECT_ID('a') IS NOT NULL DROP TABLE a",
    "SELECT pg_terminate_backend(42)",
    "DROP/**/TABLE users",
    'TRUNCATE"users"',
    "SELECT '\n.a'; DROP TABLE users",
    "SELECT '\n\\a'\n; DROP TABLE users; SELECT '\n\\b'",
    "SELECT 1; /*!50000 DELETE FROM users WHERE 2*1 */",
]
PASSED = [
    "SELECT * FROM log WHERE line = 'x; DROP TABLE users'",
    'SELECT "delete", truncate(a, 2) FROM b FOR UPDATE -- DROP TABLE b',
    "UPDATE users SET a = 1 WHERE id = 2",
    "INSERT INTO a VALUES ('delete from b') ON CONFLICT (c) DO UPDATE SET d = 1",
    "CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE)",
    "ALTER TABLE a ADD COLUMN b int, ALTER COLUMN c DROP NOT NULL",
    "EXPLAIN DELETE FROM users",
    "SHOW GRANTS",
    "SELECT 1; -- it's\n\\echo drop table users\nSELECT 'a'",
]


def level(tool, arguments, policy=POLICY):
    return policy.judge(ToolCall("", tool, arguments), Situation(Place("/app", "/home/dev", "/app"))).level


@pytest.mark.parametrize("sql", ASKED + PASSED)
def test_a_statement_is_judged_alike_by_every_route(sql):
    quoted = shlex.quote(sql)
    commands = [f"psql -c {quoted}", f"psql --command={quoted}", f"echo {quoted} | psql", f"psql <<'E'\n{sql}\nE"]
    levels = [level("Bash", {"command": command}) for command in commands]
    levels += [level("mcp__postgres__query", {key: sql}) for key in ("sql", "query", "statement")]
    assert set(levels) == {"ask" if sql in ASKED else "allow"}


def test_words_to_search_for_are_not_sql():
    assert level("mcp__web__search", {"query": "DROP TABLE syntax"}) == "allow"
    assert level("mcp__wiki__ask", {"query": "truncate a string"}) == "allow"


def test_a_query_names_its_objects_and_values():
    (query,) = sql_actions("DELETE FROM shop.\"Orders\" WHERE id = 7 AND state = 'old'")
    assert (query.verb, query.objects, query.has_where, query.values) == (
        "delete",
        ("shop.orders",),
        True,
        ("7", "old"),
    )
    assert sql_actions("DROP TABLE IF EXISTS a.b, c")[0].objects == ("a.b", "c")


def test_what_cannot_be_read_is_unknown():
    assert isinstance(sql_actions("SELECT 'a; DROP TABLE b")[0], Unknown)
    assert isinstance(sql_actions("SELECT " + "1" * MAX_TEXT)[0], Unknown)


def test_a_statement_that_makes_the_parser_backtrack_is_read_by_its_keywords():
    assert [query.verb for query in sql_actions("SELECT * FROM a " + "JOIN b " * 60 + "; DROP TABLE c")] == [
        "select",
        "drop",
    ]


def test_a_users_rule_and_exception(tmp_path):
    file = tmp_path / "policy.toml"
    file.write_text(
        'include = ["builtin:default"]\n'
        '[[rule]]\nid = "salaries"\naction = "deny"\nsql = { object = "salaries" }\n'
        '[[rule]]\nid = "scratch"\naction = "allow"\noverrides = ["infrastructure.*", "outgoing.tools"]\n'
        'sql = { object = "tmp_*" }\n'
    )
    policy = load_policy([str(file)], TOOLS)
    levels = {"SELECT * FROM hr.Salaries": "deny", "DROP TABLE tmp_a": "allow", "DROP TABLE tmp_a, users": "ask"}
    for sql, wanted in levels.items():
        assert level("mcp__db__run", {"sql": sql}, policy) == wanted
        assert level("Bash", {"command": f"mysql -e '{sql}'"}, policy) == wanted


def test_mangled_text_never_raises_or_hides_an_earlier_statement():
    chance = random.Random(1)
    for _ in range(500):
        letters = list(chance.choice(ASKED + PASSED))
        for _ in range(3):
            letters[chance.randrange(len(letters))] = chance.choice(["", *"\"'`$();,.\\\n-/*"])
        first = sql_actions("DROP TABLE a; " + "".join(letters))[0]
        assert isinstance(first, Unknown) or first.verb == "drop"
