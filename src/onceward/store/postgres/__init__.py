"""The Postgres driver: one database, any number of equal replicas. Nothing outside this folder imports psycopg."""

from onceward.store.postgres.driver import PostgresStore

__all__ = ["PostgresStore"]
