/* conn_tag:catalog */ INSERT INTO products (sku, name, price, stock, released_at, photo)
VALUES ('hat', 'Café ☕ 帽子 🎩 it''s /* conn_tag:decoy */', 19.99, 10, '2024-02-29 23:59:58.123456', x'00275CFF0A');
/* conn_tag:catalog */ INSERT INTO products (sku) VALUES ('pen');
/* conn_tag:catalog */ SELECT LAST_INSERT_ID(), ROW_COUNT();
/* conn_tag:import */ LOAD DATA LOCAL INFILE 'visits.txt' INTO TABLE visits (seconds);

BEGIN;
SELECT stock FROM products WHERE id = 1 FOR UPDATE /* conn_tag:checkout */;
INSERT INTO orders (product_id, quantity) VALUES (1, 2);
SAVEPOINT inner_work;
INSERT INTO orders (product_id, quantity) VALUES (1, 5);
ROLLBACK TO inner_work;
COMMIT;

SET autocommit = 0;
UPDATE /* conn_tag:checkout */ products SET stock = 0;
ROLLBACK;
SET autocommit = 1;

/* conn_tag:report */ SELECT sku, name, price, stock, released_at, HEX(photo) FROM products;
/* conn_tag:report */ SELECT CAST('1x' AS SIGNED);
/* conn_tag:report */ CALL summary();
USE information_schema;
SELECT DATABASE();
