"""Alembic runs this inside `database.upgrade`, which owns the connection and its transaction."""

from alembic import context

from ingest.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
