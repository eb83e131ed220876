"""The argument is `django`, or the name of one of SQLAlchemy's drivers."""

import os
import sys
from pathlib import Path

LOGIN = {key: os.environ[f"DB_{key}"] for key in ("PORT", "USER", "PASSWORD", "NAME")}


def with_django():
    import django
    from django.conf import settings
    from django.db import DatabaseError, models

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", **LOGIN}})
    django.setup()

    class Order(models.Model):
        checkout_id = models.CharField(max_length=255)
        total = models.IntegerField()

        class Meta:
            app_label, db_table = "store", "orders"

    return "django_orders.py", {"Order": Order}, DatabaseError


def with_sqlalchemy(driver):
    from sqlalchemy import create_engine, exc, orm

    class Base(orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        checkout_id: orm.Mapped[str]
        total: orm.Mapped[int]

    engine = create_engine("mysql+{}://{USER}:{PASSWORD}@127.0.0.1:{PORT}/{NAME}".format(driver, **LOGIN))
    return "sqlalchemy_orders.py", {"Order": Order, "Session": orm.sessionmaker(engine)}, exc.DBAPIError


name, sample, database_error = with_django() if sys.argv[1] == "django" else with_sqlalchemy(sys.argv[1])
for file in ("reserve.py", name):
    exec(Path(os.environ["SAMPLES"], file).read_text(), sample)


def order(checkout_id, total):
    try:
        return f"order {sample['place_order'](checkout_id, total)}"
    except sample["Refused"] as refusal:
        return f"refused {refusal}"
    except database_error as error:
        return f"failed {getattr(error, 'orig', error).args[0]}"


for line in sys.stdin:
    checkout_id, item, number = line.split("\t")
    print(sample["reserve"](checkout_id, item, int(number)) if item else order(checkout_id, int(number)), flush=True)
