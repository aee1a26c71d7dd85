"""Where SQL is found: in what a database's client is given, and in a tool's arguments."""

import re
from collections.abc import Iterator, Sequence

from gateway.policy.actions import Query, Unknown
from gateway.policy.sql import leading_verb, sql_actions
from gateway.wire.jsonio import Json, arr, obj

_CLIENTS = {
    "postgres": "psql pgcli cockroach cqlsh supabase heroku fly flyctl prisma usql trino presto",
    "mysql": "mysql mariadb mycli mysqlsh pscale dolt spark-sql hive beeline",
    "sqlite": "sqlite3 sqlite litecli sqlite-utils wrangler turso",
    "tsql": "sqlcmd osql invoke-sqlcmd mssql-cli",
    "duckdb": "duckdb",
    "oracle": "sqlplus",
    "clickhouse": "clickhouse clickhouse-client clickhouse-local",
    "snowflake": "snowsql snow",
    "bigquery": "bq",
}
DIALECTS = {client: dialect for dialect, clients in _CLIENTS.items() for client in clients.split()}
_ATTACHED_FLAG = re.compile(r"^(?:--[\w-]+=|-[A-Za-z]{0,20}?[ceqQ](?=\w+\s))")
_SQL_KEY = re.compile(r"(?i)(sql|query|queries|statement)s?(_?(text|string))?$")
_STATEMENT_START = re.compile(r"(?i)\s*(\w+ (table|database|schema|from)|update \S+ set) ")
_SEARCHES = re.compile(r"(?i)search|grep|docs|lookup|explain|validate|lint|format")
_DATABASES = re.compile(r"(?i)sql|db|database|postgres|pg|supabase|neon|snowflake|bigquery|clickhouse|exec|migrat")


def client_queries(program: str, arguments: Sequence[str], stdin: str | None) -> list[Query | Unknown]:
    if program not in DIALECTS:
        return []
    texts = [_ATTACHED_FLAG.sub("", argument) for argument in arguments]
    scripts = [text for text in texts if leading_verb(text) or ";" in text or "\n" in text]
    if stdin:
        scripts.append(stdin)
    return [action for text in scripts for action in sql_actions(text, program, DIALECTS[program])]


def tool_queries(tool: str, arguments: Json, depth: int = 0) -> Iterator[Query | Unknown]:
    for key, value in obj(arguments).items():
        for entry in arr(value) or [value]:
            if isinstance(entry, dict) and depth < 2:
                yield from tool_queries(tool, entry, depth + 1)
            elif isinstance(entry, str) and _SQL_KEY.search(key[-40:]) and _is_sql(tool, key, entry):
                yield from sql_actions(entry)


def _is_sql(tool: str, key: str, text: str) -> bool:
    """A `query` is as often words to search for, such as "truncate a string"."""
    if _SEARCHES.search(tool.rpartition("__")[2]):
        return False
    verb = leading_verb(text)
    if "sql" in key.lower() or (_DATABASES.search(tool) and (verb or ";" in text)):
        return True
    return verb.isupper() or bool(verb and _STATEMENT_START.match(text))
