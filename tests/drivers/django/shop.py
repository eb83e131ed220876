import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import django
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import Count, F, Sum

sys.path.append(os.environ["SNIPPETS"])
from conn_tag import conn_tag

login = {key: os.environ[f"DB_{key}"] for key in ("PORT", "USER", "PASSWORD", "NAME")}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", **login}},
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "django.contrib.sessions", "store"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    TIME_ZONE="UTC",
)
django.setup()

from django.contrib.auth.models import Permission
from store.models import Draft, Order, Product, Visit


def rows(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


@conn_tag("migration")
def migrate():
    # The migrations are those of Django's own applications. The store's tables are made from its models.
    call_command("migrate", run_syncdb=True)
    call_command("migrate", "auth", "0009")
    call_command("migrate")
    call_command("inspectdb")


def shop():
    photo = bytes(range(256)) * 4096
    with conn_tag("catalog"):
        released_at = datetime(2024, 2, 29, 23, 59, 58, 123456, UTC)
        hat = Product.objects.create(
            sku="hat", name=os.environ["NAME"], price=Decimal("19.99"), stock=10, released_at=released_at, photo=photo
        )
        pen = Product.objects.create(sku="pen")
        print("ids", hat.id, pen.id)
        hat.refresh_from_db()
        pen.refresh_from_db()
        print(f"name {hat.name}\nprice {hat.price}\nreleased {hat.released_at:%F %T.%f}")
        print(f"photo {hat.photo == photo}\nnull {pen.price is None}".lower())
        Visit.objects.bulk_create(Visit(seconds=seconds) for seconds in range(1, 2001))

        # The inner name wins.
        checkout(hat)

    with conn_tag(os.environ["ODD_TAG"]):
        print("visits", sum(visit.seconds for visit in Visit.objects.iterator(500)))


@conn_tag("checkout")
def checkout(hat):
    hats = Product.objects.filter(id=hat.id)
    with transaction.atomic():
        hats.update(stock=hats.select_for_update().get().stock - 2)
        time.sleep(0.2)
        print("order", hat.order_set.create(quantity=2).id)
    with transaction.atomic():
        hats.update(stock=0)
        transaction.set_rollback(True)
    print("stock", hats.get().stock)
    with transaction.atomic():
        hat.order_set.create(quantity=1)
        try:
            with transaction.atomic():
                hat.order_set.create(quantity=100)
                Product.objects.create(sku="hat")
        except IntegrityError as error:
            print("error", error.args[0])
    print("ordered", Order.objects.aggregate(sum=Sum("quantity"))["sum"])
    rows("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
    with transaction.atomic():
        print("drafts", Draft.objects.count())
    print("drafts", Draft.objects.count())


def restock(_):
    for _ in range(5):
        with transaction.atomic():
            product = Product.objects.select_for_update().defer("photo").get(sku="hat")
            product.stock += 1
            product.save(update_fields=["stock"])
    connection.close()


def everyday():
    print("matched", Product.objects.update(stock=F("stock")))
    print(Product.objects.get_or_create(sku="cap")[1], Product.objects.update_or_create({"name": "Cap"}, sku="cap")[1])
    Product.objects.bulk_create([Product(sku="pen", name="Pen")], update_conflicts=True, update_fields=["name"])
    print(list(Product.objects.annotate(orders=Count("order")).order_by("sku").values_list("sku", "name", "orders")))
    print(Permission.objects.select_related("content_type").count(), connection.is_usable())
    print(rows("SHOW SESSION VARIABLES WHERE variable_name IN ('transaction_isolation', 'tx_isolation', 'autocommit')"))
    with conn_tag("import"), connection.cursor() as cursor:
        cursor.executemany("INSERT INTO store_visit (seconds) VALUES (%s)", [(1,), (2,), (3,)])
        print(cursor.rowcount, cursor.lastrowid, rows("SELECT LAST_INSERT_ID()"))
    with connection.constraint_checks_disabled():
        Order.objects.create(product_id=999, quantity=1).delete()
    connection.check_constraints()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(restock, range(4)))
    connection.close()
    print("stock", Product.objects.get(sku="hat").stock, Product.objects.filter(sku="cap").delete())


def stateful():
    rows(
        "CREATE PROCEDURE stock_of(wanted TEXT, OUT found INT)"
        " SELECT stock INTO found FROM store_product WHERE sku = wanted"
    )
    with connection.cursor() as cursor:
        # The driver passes the arguments in user variables.
        cursor.callproc("stock_of", ["hat", 0])
    print(rows("SELECT @_stock_of_1"))


globals()[sys.argv[1]]()
