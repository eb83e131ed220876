"""Runs the Python blocks of docs/tagging.md. The argument is `django`, `celery`, or one of SQLAlchemy's drivers."""

import os
import sys
from pathlib import Path

LOGIN = {key: os.environ[f"DB_{key}"] for key in ("PORT", "USER", "PASSWORD", "NAME")}
INSERT = "INSERT INTO visits VALUES (%s)"

sample = {}
exec(Path(sys.argv[2]).read_text(), sample)
conn_tag = sample["conn_tag"]


def with_django():
    from django.conf import settings
    from django.db import connections

    database = {"ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", **LOGIN}
    settings.configure(DATABASES={"default": database, "other": dict(database)})
    with conn_tag("batch"), connections["default"].cursor() as cursor:
        cursor.executemany(INSERT, [(1,), (2,), (3,)])
    with conn_tag("updates"), connections["default"].cursor() as cursor:
        cursor.executemany("UPDATE visits SET seconds = 0 WHERE seconds = %s", [(1,), (2,)])
    for _ in range(2):
        with conn_tag("odd */ 100%"), connections["other"].cursor() as cursor:
            cursor.execute("SELECT * FROM visits WHERE seconds = %s", [3])
        connections["other"].close()
        assert len(connections["other"].execute_wrappers) == 1


def new_engine(driver):
    from sqlalchemy import create_engine

    return create_engine("mysql+{}://{USER}:{PASSWORD}@127.0.0.1:{PORT}/{NAME}".format(driver, **LOGIN))


def with_sqlalchemy(driver):
    from sqlalchemy import column, table

    engine, visits = new_engine(driver), table("visits", column("seconds"))
    engine.connect().close()
    with conn_tag("batch"), engine.begin() as connection:
        connection.execute(visits.insert(), [{"seconds": seconds} for seconds in (1, 2, 3)])
    with conn_tag("updates"), engine.begin() as connection:
        connection.exec_driver_sql("UPDATE visits SET seconds = 0 WHERE seconds = %s", [(1,), (2,)])
    for _ in range(2):
        with conn_tag("outer"), conn_tag("odd */ 100%"), engine.connect() as connection:
            connection.execute(visits.select().where(visits.c.seconds == 3))


def with_celery():
    from celery import Celery
    from celery.contrib.testing.worker import start_worker

    app, engine = Celery(broker="memory://", backend="cache+memory://"), new_engine("pymysql")
    app.conf.broker_transport_options = {"polling_interval": 0.05}

    def insert():
        with engine.begin() as connection:
            connection.exec_driver_sql(INSERT, (1,))

    @app.task(name="shop.tasks.fail")
    def fail():
        insert()
        raise ValueError

    @app.task(name="shop.tasks.invoice")
    def invoice():
        fail.apply()
        insert()

    with start_worker(app, pool="solo", perform_ping_check=False):
        invoice.delay().get(timeout=60, interval=0.05)
    fail.apply()
    insert()


{"django": with_django, "celery": with_celery}.get(sys.argv[1], lambda: with_sqlalchemy(sys.argv[1]))()
