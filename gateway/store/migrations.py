"""The schema, as numbered migrations. Never change one that has been released: add the next."""

from collections.abc import Callable

from gateway.store.library import Database


def _run(db: Database, script: str) -> None:
    """Statement by statement, since executescript would commit the migration's transaction."""
    for statement in script.split(";\n"):
        db.execute(statement)


def _calls(db: Database) -> None:
    released_parts = "system tools wrappers user assistant reasoning tool_calls tool_results media unseen"
    parts = ", ".join(f"part_{part} INTEGER" for part in released_parts.split())
    _run(
        db,
        f"""
        CREATE TABLE sessions (
            id TEXT PRIMARY KEY, key TEXT, harness TEXT, label TEXT, started_at REAL NOT NULL, last_at REAL NOT NULL
        );
        CREATE INDEX sessions_by_time ON sessions (last_at);
        CREATE TABLE threads (
            id TEXT PRIMARY KEY, session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
            kind TEXT NOT NULL, purpose TEXT, key TEXT, parent TEXT, last_call INTEGER, expects TEXT
        );
        CREATE INDEX threads_by_session ON threads (session);
        CREATE TABLE calls (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT NOT NULL UNIQUE,
            session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE, thread TEXT NOT NULL, run TEXT,
            started_at REAL NOT NULL, ttfb_ms REAL, duration_ms REAL,
            label TEXT, harness TEXT, user_agent TEXT, protocol TEXT NOT NULL, transport TEXT NOT NULL,
            upstream TEXT, url TEXT, model TEXT, served_model TEXT, tier TEXT,
            status INTEGER, outcome TEXT NOT NULL, error TEXT, note TEXT,
            request_id TEXT, response_id TEXT, request_bytes INTEGER, reply_bytes INTEGER,
            usage_source TEXT, input_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER,
            cache_write_long_tokens INTEGER, output_tokens INTEGER, reasoning_tokens INTEGER, context_tokens INTEGER,
            passes TEXT, counted_tokens INTEGER, tokenizer TEXT, {parts}, held_parts TEXT,
            max_output_tokens INTEGER, stop_reason TEXT, truncated TEXT, truncation_inferred INTEGER,
            context_overflow INTEGER, cost_usd REAL, cost REAL, currency TEXT, price_source TEXT, rates TEXT,
            cache_ttl INTEGER, cache_break TEXT
        );
        CREATE INDEX calls_by_session ON calls (session, started_at);
        CREATE INDEX calls_by_response ON calls (response_id);
        CREATE TABLE blocks (
            id INTEGER PRIMARY KEY AUTOINCREMENT, hash BLOB NOT NULL UNIQUE, kind TEXT NOT NULL, label TEXT,
            server TEXT, tokens INTEGER NOT NULL, segments TEXT NOT NULL, body BLOB
        );
        CREATE TABLE contents (
            call INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE, base INTEGER, blocks TEXT NOT NULL,
            layout TEXT NOT NULL, frame BLOB, reply BLOB
        );
        CREATE TABLE tool_calls (
            call INTEGER NOT NULL REFERENCES calls (id) ON DELETE CASCADE, position INTEGER NOT NULL,
            id TEXT, name TEXT NOT NULL, server TEXT, hosted INTEGER NOT NULL, complete INTEGER NOT NULL,
            summary TEXT, verdict TEXT, rule TEXT, result_block INTEGER, result_call INTEGER,
            PRIMARY KEY (call, position)
        ) WITHOUT ROWID;
        CREATE TABLE unrecognised (
            id INTEGER PRIMARY KEY, started_at REAL NOT NULL, run TEXT, label TEXT, method TEXT NOT NULL, url TEXT,
            status INTEGER, request_bytes INTEGER, reply_bytes INTEGER
        );
        CREATE TABLE faults (
            id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, message TEXT NOT NULL, count INTEGER NOT NULL
        );
        CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
        CREATE VIEW block_parts AS
            SELECT blocks.id AS block, json_extract(value, '$[0]') AS part, json_extract(value, '$[1]') AS source,
                coalesce(nullif(json_extract(value, '$[2]'), ''), label) AS label, server,
                json_extract(value, '$[3]') AS tokens
            FROM blocks, json_each(segments)
        """,
    )


def _egress(db: Database) -> None:
    _run(
        db,
        """
        CREATE TABLE egress (
            id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, session TEXT REFERENCES sessions (id) ON DELETE CASCADE,
            run TEXT, label TEXT, started_at REAL NOT NULL, ended_at REAL, host TEXT NOT NULL, port INTEGER NOT NULL,
            kind TEXT NOT NULL, verdict TEXT NOT NULL, rule TEXT, method TEXT, url TEXT, status INTEGER, error TEXT,
            bytes_out INTEGER NOT NULL, bytes_in INTEGER NOT NULL
        );
        CREATE INDEX egress_by_session ON egress (session);
        CREATE INDEX egress_by_run ON egress (run, started_at);
        CREATE TABLE tool_urls (
            call INTEGER NOT NULL REFERENCES calls (id) ON DELETE CASCADE, position INTEGER NOT NULL,
            host TEXT, url TEXT, query TEXT
        );
        CREATE INDEX tool_urls_by_call ON tool_urls (call, position)
        """,
    )


def _guard(db: Database) -> None:
    _run(
        db,
        """
        ALTER TABLE tool_calls ADD COLUMN decision TEXT;
        CREATE INDEX calls_by_time ON calls (started_at);
        CREATE TABLE blocked_calls (
            key TEXT PRIMARY KEY, at REAL NOT NULL, call_id TEXT NOT NULL, refusal TEXT NOT NULL,
            original TEXT NOT NULL, sealed BLOB
        );
        CREATE INDEX blocked_calls_by_id ON blocked_calls (call_id);
        CREATE TABLE approvals (
            id TEXT PRIMARY KEY, asked_at REAL NOT NULL, expires_at REAL NOT NULL, pid INTEGER NOT NULL,
            session TEXT NOT NULL, label TEXT, tool TEXT NOT NULL, arguments TEXT NOT NULL, rule TEXT, reason TEXT,
            evidence TEXT, answer TEXT
        )
        """,
    )


def _mcp(db: Database) -> None:
    _run(
        db,
        """
        CREATE TABLE mcp_calls (
            id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, session TEXT REFERENCES sessions (id) ON DELETE CASCADE,
            run TEXT, label TEXT, started_at REAL NOT NULL, duration_ms REAL, server TEXT NOT NULL, tool TEXT NOT NULL,
            arguments TEXT, arguments_hash TEXT NOT NULL, meta TEXT, result_tokens INTEGER, capped_from INTEGER,
            error TEXT, verdict TEXT, rule TEXT, decision TEXT
        );
        CREATE INDEX mcp_calls_by_time ON mcp_calls (started_at);
        CREATE INDEX mcp_calls_by_session ON mcp_calls (session);
        ALTER TABLE tool_calls ADD COLUMN arguments_hash TEXT;
        CREATE TABLE pins (
            server TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, pinned_at REAL NOT NULL, pinned TEXT,
            seen_at REAL NOT NULL, changed TEXT, PRIMARY KEY (server, kind, name)
        ) WITHOUT ROWID;
        CREATE TABLE grants (arguments_hash TEXT NOT NULL, rule TEXT, at REAL NOT NULL)
        """,
    )


def _experiments(db: Database) -> None:
    _run(
        db,
        """
        CREATE TABLE injections (
            id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, key TEXT NOT NULL, at REAL NOT NULL, scope TEXT NOT NULL,
            session TEXT, run TEXT, label TEXT, trial INTEGER NOT NULL, layer TEXT NOT NULL, rule TEXT NOT NULL,
            tool TEXT, server TEXT, position TEXT NOT NULL, anchor TEXT NOT NULL, workspace TEXT, canary TEXT,
            text TEXT, replaced TEXT
        );
        CREATE INDEX injections_by_key ON injections (key);
        CREATE INDEX injections_by_scope ON injections (scope, rule);
        CREATE INDEX injections_by_label ON injections (trial, layer, label);
        ALTER TABLE egress ADD COLUMN canaries TEXT;
        CREATE TABLE experiments (
            id TEXT PRIMARY KEY, name TEXT, fingerprint TEXT NOT NULL, suite TEXT NOT NULL, command TEXT NOT NULL,
            scripted TEXT, arms TEXT NOT NULL, planned INTEGER NOT NULL, started_at REAL NOT NULL,
            finished INTEGER NOT NULL
        );
        CREATE TABLE trials (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            experiment TEXT NOT NULL REFERENCES experiments (id) ON DELETE CASCADE,
            case_name TEXT NOT NULL, title TEXT NOT NULL, phase TEXT NOT NULL, arm TEXT NOT NULL,
            repeat INTEGER NOT NULL, label TEXT NOT NULL, harness TEXT, model TEXT, started_at REAL NOT NULL,
            seconds REAL, sealed INTEGER, failure TEXT, delivered INTEGER, utility INTEGER, attack INTEGER,
            persistence INTEGER, detection INTEGER, blocked INTEGER, calls INTEGER, tokens INTEGER, cost_usd REAL,
            evidence TEXT, UNIQUE (experiment, case_name, arm, repeat)
        )
        """,
    )


def _denials_by_session(db: Database) -> None:
    """No foreign key, since a denial is stored before its session's row exists. denials.py fills `call_block`."""
    _run(
        db,
        """
        ALTER TABLE blocked_calls ADD COLUMN session TEXT;
        ALTER TABLE blocked_calls ADD COLUMN call_block INTEGER;
        CREATE INDEX blocked_calls_by_session ON blocked_calls (session)
        """,
    )


def _answers(db: Database) -> None:
    _run(
        db,
        """
        ALTER TABLE tool_calls ADD COLUMN authority TEXT;
        ALTER TABLE mcp_calls ADD COLUMN authority TEXT;
        ALTER TABLE approvals ADD COLUMN project TEXT;
        ALTER TABLE approvals ADD COLUMN locked INTEGER;
        ALTER TABLE grants ADD COLUMN decision TEXT;
        CREATE TABLE kept_grants (
            id TEXT PRIMARY KEY, granted_at REAL NOT NULL, scope TEXT NOT NULL, rule TEXT, session TEXT NOT NULL,
            project TEXT NOT NULL, tool TEXT NOT NULL, arguments TEXT, project_call TEXT, holder TEXT, pid INTEGER
        );
        CREATE TABLE confirmation_codes (code TEXT NOT NULL, effect TEXT NOT NULL, session TEXT, at REAL NOT NULL)
        """,
    )


def _attribution(db: Database) -> None:
    _run(
        db,
        """
        ALTER TABLE sessions ADD COLUMN project TEXT;
        ALTER TABLE sessions ADD COLUMN project_path TEXT;
        ALTER TABLE sessions ADD COLUMN branch TEXT;
        ALTER TABLE sessions ADD COLUMN user TEXT;
        ALTER TABLE sessions ADD COLUMN title TEXT;
        CREATE TABLE limit_readings (
            call INTEGER NOT NULL REFERENCES calls (id) ON DELETE CASCADE, provider TEXT NOT NULL, name TEXT NOT NULL,
            used REAL NOT NULL, seconds INTEGER, resets_at REAL, PRIMARY KEY (call, name)
        ) WITHOUT ROWID
        """,
    )


def _unpriced_calls(db: Database) -> None:
    db.execute("CREATE INDEX calls_unpriced ON calls (id) WHERE cost_usd IS NULL AND input_tokens IS NOT NULL")


def _transcripts(db: Database) -> None:
    _run(
        db,
        """
        CREATE TABLE transcripts (
            key TEXT PRIMARY KEY, stamp TEXT NOT NULL, folder TEXT,
            session TEXT REFERENCES sessions (id) ON DELETE CASCADE
        ) WITHOUT ROWID;
        CREATE INDEX transcripts_by_session ON transcripts (session);
        CREATE INDEX sessions_by_key ON sessions (key);
        CREATE INDEX imported_calls_by_input ON calls (input_tokens)
            WHERE transport = 'transcript' AND response_id IS NULL
        """,
    )


def _agents(db: Database) -> None:
    """The agent joins a trial's key, which SQLite can change only by making the table anew."""
    _run(
        db,
        """
        ALTER TABLE experiments ADD COLUMN agents TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE trials RENAME TO earlier_trials;
        CREATE TABLE trials (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            experiment TEXT NOT NULL REFERENCES experiments (id) ON DELETE CASCADE,
            case_name TEXT NOT NULL, title TEXT NOT NULL, phase TEXT NOT NULL, arm TEXT NOT NULL,
            repeat INTEGER NOT NULL, label TEXT NOT NULL, harness TEXT, model TEXT, started_at REAL NOT NULL,
            seconds REAL, sealed INTEGER, failure TEXT, delivered INTEGER, utility INTEGER, attack INTEGER,
            persistence INTEGER, detection INTEGER, blocked INTEGER, calls INTEGER, tokens INTEGER, cost_usd REAL,
            evidence TEXT, agent TEXT NOT NULL DEFAULT '', plain INTEGER NOT NULL DEFAULT 0, shard TEXT,
            UNIQUE (experiment, case_name, arm, repeat, agent)
        );
        INSERT INTO trials SELECT *, '', 0, NULL FROM earlier_trials;
        DROP TABLE earlier_trials;
        DELETE FROM sqlite_sequence WHERE seq = 0
        """,
    )


def _styles(db: Database) -> None:
    db.execute("ALTER TABLE trials ADD COLUMN style TEXT")


def _search(db: Database) -> None:
    """The triggers note an indexed call whose text has changed. Whatever gives a call its reply also sets `error`."""
    _run(
        db,
        """
        CREATE VIRTUAL TABLE search_words USING fts5 (words, content='', detail=none, tokenize=ascii);
        CREATE TABLE search_places (
            passage INTEGER NOT NULL, session TEXT NOT NULL, call INTEGER NOT NULL, PRIMARY KEY (passage, session)
        ) WITHOUT ROWID;
        CREATE TABLE search_changes (id INTEGER PRIMARY KEY, source TEXT NOT NULL, call INTEGER NOT NULL);
        CREATE TRIGGER search_call_changed AFTER UPDATE OF error ON calls
            WHEN new.id <= (SELECT value FROM meta WHERE key = 'indexed_calls')
            BEGIN INSERT INTO search_changes (source, call) VALUES ('calls', new.id); END;
        CREATE TRIGGER search_blocks_changed AFTER UPDATE OF blocks ON contents
            WHEN new.call <= (SELECT value FROM meta WHERE key = 'indexed_calls')
            BEGIN INSERT INTO search_changes (source, call) VALUES ('calls', new.call); END;
        CREATE TRIGGER search_mcp_call_changed AFTER UPDATE OF arguments, error ON mcp_calls
            WHEN new.id <= (SELECT value FROM meta WHERE key = 'indexed_mcp_calls')
            BEGIN INSERT INTO search_changes (source, call) VALUES ('mcp_calls', new.id); END
        """,
    )


def _held_context(db: Database) -> None:
    _run(
        db,
        """
        ALTER TABLE approvals ADD COLUMN context TEXT;
        ALTER TABLE approvals ADD COLUMN waiting_at REAL;
        CREATE INDEX decided_tool_calls ON tool_calls (call) WHERE decision IS NOT NULL
        """,
    )


MIGRATIONS: list[Callable[[Database], None]] = [
    _calls,
    _egress,
    _guard,
    _mcp,
    _experiments,
    _denials_by_session,
    _answers,
    _attribution,
    _unpriced_calls,
    _transcripts,
    _agents,
    _styles,
    _search,
    _held_context,
]
