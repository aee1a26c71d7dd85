"""The SQLite file: migrations, the writer, queries."""
