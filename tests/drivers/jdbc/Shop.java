import java.io.ByteArrayInputStream;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.*;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;

/** The arguments are the JDBC URL's scheme and the phase. */
public final class Shop {
    static String scheme;
    static Connection db;

    interface Work {
        void run() throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        scheme = arguments[0];
        db = connect("");
        Shop.class.getDeclaredMethod(arguments[1]).invoke(null);
        db.close();
    }

    static Connection connect(String options) throws SQLException {
        String url = "jdbc:%s://127.0.0.1:%s/%s?useServerPrepStmts=true&cachePrepStmts=true&allowPublicKeyRetrieval=true%s"
                .formatted(scheme, System.getenv("DB_PORT"), System.getenv("DB_NAME"), options);
        return DriverManager.getConnection(url, System.getenv("DB_USER"), System.getenv("DB_PASSWORD"));
    }

    static void tagged(String name, Work work) throws Exception {
        Callable<Void> call = () -> {
            work.run();
            return null;
        };
        ConnTag.run(name, call);
    }

    /** Switches autocommit off and on again, as transaction managers do. */
    static void transaction(Work work) throws Exception {
        db.setAutoCommit(false);
        work.run();
        db.commit();
        db.setAutoCommit(true);
    }

    static PreparedStatement prepare(String sql, Object... values) throws SQLException {
        PreparedStatement statement = db.prepareStatement(ConnTag.on(sql), Statement.RETURN_GENERATED_KEYS);
        // Both drivers fall back to preparing on the client, in silence.
        if (!statement.getClass().getSimpleName().startsWith("Server")) throw new AssertionError(sql);
        for (int index = 0; index < values.length; index++) statement.setObject(index + 1, values[index]);
        return statement;
    }

    /** Returns the generated keys. */
    static List<String> change(String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = prepare(sql, values)) {
            statement.executeUpdate();
            return column(statement.getGeneratedKeys(), 1);
        }
    }

    static String value(String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = prepare(sql, values)) {
            return column(statement.executeQuery(), 1).get(0);
        }
    }

    static List<String> column(ResultSet rows, int number) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(number));
        return values;
    }

    static void say(Object... values) {
        System.out.println(String.join(" ", Arrays.stream(values).map(String::valueOf).toList()));
    }

    static void migrate() throws Exception {
        tagged("migration", () -> {
            // Migration tools keep each other out with a named lock.
            say(value("SELECT GET_LOCK('migration', 10)"));
            for (String sql : Files.readString(Path.of(System.getenv("SCHEMA"))).strip().split(";")) {
                transaction(() -> db.createStatement().execute(ConnTag.on(sql)));
            }
            say(value("SELECT RELEASE_LOCK('migration')"));
        });
        say(column(db.getMetaData().getColumns(db.getCatalog(), null, "products", "%"), 6));
        say(column(db.getMetaData().getImportedKeys(db.getCatalog(), null, "orders"), 3));
    }

    static void catalog() throws Exception {
        byte[] photo = new byte[1 << 20];
        for (int index = 0; index < photo.length; index++) photo[index] = (byte) index;
        LocalDateTime released = LocalDateTime.parse("2024-02-29T23:59:58.123456");
        String sql = "INSERT INTO products (sku, name, price, stock, released_at, photo) VALUES (?, ?, ?, ?, ?, ?)";
        String hat;
        try (PreparedStatement insert = prepare(sql, "hat", System.getenv("NAME"), new BigDecimal("19.99"), 10)) {
            insert.setString(5, released.toString());
            // A stream goes ahead of the statement, in COM_STMT_SEND_LONG_DATA.
            insert.setBinaryStream(6, new ByteArrayInputStream(photo));
            insert.executeUpdate();
            hat = column(insert.getGeneratedKeys(), 1).get(0);
        }
        say("ids", hat, change(sql, "pen", null, null, 0, null, null).get(0));

        ResultSet products = prepare("SELECT * FROM products ORDER BY id").executeQuery();
        products.next();
        say("name", products.getString("name"));
        say("price", products.getBigDecimal("price"));
        say("released", products.getObject("released_at", LocalDateTime.class).toString().replace('T', ' '));
        say("photo", Arrays.equals(products.getBytes("photo"), photo));
        products.next();
        say("null", products.getObject("price") == null);

        transaction(() -> {
            PreparedStatement visit = prepare("INSERT INTO visits (seconds) VALUES (?)");
            for (int seconds = 1; seconds <= 2000; seconds++) {
                visit.setInt(1, seconds);
                visit.addBatch();
            }
            visit.executeBatch();
        });
    }

    static void checkout() throws Exception {
        String order = "INSERT INTO orders (product_id, quantity) VALUES (1, ?)";
        transaction(() -> {
            int stock = Integer.parseInt(value("SELECT stock FROM products WHERE id = ? FOR UPDATE", 1));
            change("UPDATE products SET stock = ? WHERE id = 1", stock - 2);
            Thread.sleep(200);
            say("order", change(order, 2).get(0));
        });
        transaction(() -> {
            change("UPDATE products SET stock = 0");
            db.rollback();
        });
        say("stock", value("SELECT stock FROM products WHERE id = 1"));
        transaction(() -> {
            change(order, 1);
            Savepoint inner = db.setSavepoint();
            try {
                change(order, 100);
                change("INSERT INTO products (sku) VALUES (?)", "hat");
            } catch (SQLIntegrityConstraintViolationException error) {
                say("error", error.getErrorCode());
                db.rollback(inner);
            }
        });
        say("ordered", value("SELECT SUM(quantity) FROM orders"));
        db.setTransactionIsolation(Connection.TRANSACTION_READ_UNCOMMITTED);
        transaction(() -> say("drafts", value("SELECT COUNT(*) FROM drafts")));
        db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
        say("drafts", value("SELECT COUNT(*) FROM drafts"));
    }

    static void shop() throws Exception {
        tagged("catalog", Shop::catalog);
        tagged("checkout", Shop::checkout);
        tagged(System.getenv("ODD_TAG"), () -> {
            PreparedStatement visits = prepare("SELECT seconds FROM visits");
            // Each driver's way of asking for rows one at a time.
            visits.setFetchSize(scheme.equals("mysql") ? Integer.MIN_VALUE : 1);
            say("visits", column(visits.executeQuery(), 1).stream().mapToInt(Integer::parseInt).sum());
        });
    }

    static void everyday() throws Exception {
        say(db.isValid(10), db.getCatalog() != null, prepare("UPDATE products SET stock = stock").executeUpdate());
        db.setReadOnly(true);
        transaction(() -> say(db.isReadOnly(), value("SELECT COUNT(*) FROM orders")));
        db.setReadOnly(false);

        PreparedStatement duplicate = prepare("INSERT IGNORE INTO products (sku) VALUES (?)", "hat");
        duplicate.executeUpdate();
        say("warning", duplicate.getWarnings().getErrorCode());

        PreparedStatement some = prepare("SELECT id FROM visits ORDER BY id");
        some.setMaxRows(3);
        say(column(some.executeQuery(), 1), column(prepare("SELECT seconds FROM visits").executeQuery(), 1).size());

        // Oracle's driver ends a query with KILL QUERY from a second connection.
        Statement slow = db.createStatement();
        slow.setQueryTimeout(1);
        try {
            slow.executeQuery("SELECT SLEEP(60) FROM products");
            say("not interrupted");
        } catch (SQLException error) {
            say(error.getClass().getSimpleName(), value("SELECT COUNT(*) FROM products"));
        }

        db.close();
        db = connect("&rewriteBatchedStatements=true&useLocalSessionState=true&useLocalTransactionState=true");
        tagged("import", () -> transaction(() -> {
            String insert = ConnTag.on("INSERT INTO visits (seconds) VALUES (?)");
            PreparedStatement visit = db.prepareStatement(insert, Statement.RETURN_GENERATED_KEYS);
            for (int seconds = 1; seconds <= 5; seconds++) {
                visit.setInt(1, seconds);
                visit.addBatch();
            }
            say(Arrays.toString(visit.executeBatch()), column(visit.getGeneratedKeys(), 1));
            // These become one query of several statements, between two COM_SET_OPTION.
            Statement updates = db.createStatement();
            for (int id = 1; id <= 6; id++) updates.addBatch(ConnTag.on("UPDATE visits SET seconds = 0 WHERE id = " + id));
            say(Arrays.toString(updates.executeBatch()));
        }));
        say(column(db.createStatement().executeQuery("SELECT SUM(seconds) FROM visits"), 1));
    }

    static void stateful() throws Exception {
        db.close();
        db = connect("&useCursorFetch=true");
        tagged("export", () -> {
            // Two cursors are open at once, with writes between their fetches.
            PreparedStatement up = db.prepareStatement(ConnTag.on("SELECT id FROM visits WHERE id <= ? ORDER BY id"));
            PreparedStatement down = db.prepareStatement(ConnTag.on("SELECT id FROM visits ORDER BY id DESC"));
            up.setInt(1, 1000);
            up.setFetchSize(100);
            down.setFetchSize(70);
            ResultSet rising = up.executeQuery(), falling = down.executeQuery();
            long sum = 0;
            while (rising.next() && falling.next()) {
                sum += rising.getLong(1) * falling.getLong(1);
                if (rising.getLong(1) % 250 == 0) change("UPDATE products SET stock = stock + 1");
            }
            // This one is closed with rows left.
            down.close();
            say(sum, value("SELECT SUM(stock) FROM products"));
            up.setInt(1, 0);
            say(column(up.executeQuery(), 1));
        });

        db.createStatement().execute("CREATE PROCEDURE twice(INOUT n INT) SET n = n * 2");
        CallableStatement twice = db.prepareCall("{call twice(?)}");
        twice.setInt(1, 21);
        twice.registerOutParameter(1, Types.INTEGER);
        twice.execute();
        say(twice.getInt(1));
    }
}
