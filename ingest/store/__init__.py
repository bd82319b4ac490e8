"""The job table kept in SQLite, PostgreSQL or MariaDB."""
