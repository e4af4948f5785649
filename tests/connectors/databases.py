"""A database of the test's own, on each of the three engines."""

import os
import sqlite3

import psycopg
import pymysql
import pytest
from yarl import URL

from tests.connectors.support import service_url

SERVERS = [pytest.param(name, marks=pytest.mark.services) for name in ("postgresql", "mysql")]
ENGINES = ["sqlite", *SERVERS]
NAME = f"reach_sql_test_{os.getpid()}"
SLOW = {
    "sqlite": "(with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n)",
    "postgresql": "(select 1 from pg_sleep(20))",
    "mysql": "(select sleep(20))",
}
MANY = {
    "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n",
    "postgresql": "select generate_series(1, 2000000000) as i",
    "mysql": "select seq as i from seq_1_to_2000000000",
}


class Shop:
    def __init__(self, engine, folder):
        self.engine = engine
        if engine == "sqlite":
            self.url = f"sqlite:///{folder / 'my shop.db'}".replace(" ", "%20")
            self._connection = sqlite3.connect(folder / "my shop.db", isolation_level=None)
            return
        self._server = service_url(engine.upper())
        self._connect(self._server)
        self.run(f"create database {NAME}")
        self._connection.close()
        self.url = str(self._server.with_path(NAME))
        self._connect(URL(self.url))

    def _connect(self, url):
        if self.engine == "postgresql":
            self._connection = psycopg.connect(str(url), autocommit=True)
        else:
            login = {"user": url.user, "password": url.password or "", "database": url.name}
            self._connection = pymysql.connect(host=url.host, port=url.port, autocommit=True, **login)

    def run(self, statement):
        cursor = self._connection.cursor()
        cursor.execute(statement)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def fill(self):
        self.run("drop table if exists orders")
        self.run("create table orders (id integer primary key, customer varchar(50) not null, total decimal(20, 2))")
        self.run("insert into orders values (1, 'ann', 19.99), (2, 'bob', 100), (3, 'bob', 5)")
        return self

    def ids(self):
        return [row[0] for row in self.run("select id from orders order by id")]

    def drop(self):
        self._connection.close()
        if self.engine != "sqlite":
            self._connect(self._server)
            self.run(f"drop database {NAME}" + " with (force)" * (self.engine == "postgresql"))
            self._connection.close()
