from django.db import models


class Product(models.Model):
    sku = models.CharField(max_length=64, unique=True)
    name = models.CharField(max_length=255, null=True)
    price = models.DecimalField(max_digits=10, decimal_places=2, null=True)
    released_at = models.DateTimeField(null=True)
    photo = models.BinaryField(null=True)
    stock = models.IntegerField(default=0)


class Order(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    quantity = models.IntegerField()


class Visit(models.Model):
    seconds = models.IntegerField()


class Draft(models.Model):
    class Meta:
        managed = False
        db_table = "drafts"
