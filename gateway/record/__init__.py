"""From an exchange to rows: sessions, accounting, the recorder's thread."""
