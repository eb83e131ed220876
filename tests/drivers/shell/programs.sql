CREATE VIEW sales AS SELECT sku, SUM(quantity) AS sold FROM products JOIN orders ON product_id = products.id GROUP BY sku;

DELIMITER //
CREATE TRIGGER take_stock AFTER INSERT ON orders FOR EACH ROW
BEGIN
    UPDATE products SET stock = stock - NEW.quantity WHERE id = NEW.product_id;
END//
CREATE PROCEDURE summary()
BEGIN
    SELECT * FROM sales;
    SELECT COUNT(*) AS visits FROM visits;
END//
DELIMITER ;

SHOW FULL TABLES;
