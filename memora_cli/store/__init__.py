"""The SQLite file: all SQL, migrations and backups."""
