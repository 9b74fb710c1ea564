CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, details TEXT);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)
INSERT INTO customers SELECT i, printf('customer %d', i), printf('city %d', i * 7 % 41) FROM n;

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
INSERT INTO orders SELECT i, i * 7919 % 2000 + 1, i * 104729 % 50000, json_object('items', i % 9 + 1) FROM n;

CREATE INDEX orders_by_customer ON orders(customer);
UPDATE orders SET cents = cents * 9 / 10 WHERE json_extract(details, '$.items') > 6;
DELETE FROM orders WHERE cents < 500;

SELECT city, count(*), sum(cents) FROM orders JOIN customers ON customers.id = customer
GROUP BY city ORDER BY sum(cents) DESC LIMIT 3;

SELECT name, rank() OVER (ORDER BY total DESC) AS place
FROM (SELECT customer, sum(cents) AS total FROM orders GROUP BY customer) JOIN customers ON id = customer
ORDER BY place, name LIMIT 3;
