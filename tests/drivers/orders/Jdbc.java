import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/** The arguments are the JDBC URL's scheme, and `prepared` or `text`. */
public final class Jdbc {
    public static void main(String[] arguments) throws Exception {
        String url = "jdbc:%s://127.0.0.1:%s/%s?allowPublicKeyRetrieval=true&useServerPrepStmts=%s"
                .formatted(arguments[0], System.getenv("DB_PORT"), System.getenv("DB_NAME"), arguments[1].equals("prepared"));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (Connection db = DriverManager.getConnection(url, System.getenv("DB_USER"), System.getenv("DB_PASSWORD"))) {
            for (String line; (line = input.readLine()) != null; ) {
                String[] fields = line.split("\t");
                int number = Integer.parseInt(fields[2]);
                System.out.println(fields[1].isEmpty() ? order(db, fields[0], number) : reserve(fields[0], fields[1], number));
            }
        }
    }

    /** By reflection, so that this file compiles without the sample. */
    static Object sample(String name, Class<?>[] types, Object... values) throws ReflectiveOperationException {
        Method method = Class.forName("Orders").getDeclaredMethod(name, types);
        return method.invoke(null, values);
    }

    static String reserve(String id, String item, int quantity) throws ReflectiveOperationException {
        String cart = "{\"lines\":[{\"item\":\"%s\",\"quantity\":%d}]}".formatted(item, quantity);
        var reply = (HttpResponse<?>) sample("reserve", new Class<?>[] {String.class, String.class}, id, cart);
        return reply.body().toString().replaceFirst("(?s).*\"outcome\":\"(\\w+)\".*", "$1");
    }

    static String order(Connection db, String id, int total) throws ReflectiveOperationException {
        try {
            return "order " + sample("placeOrder", new Class<?>[] {Connection.class, String.class, int.class}, db, id, total);
        } catch (InvocationTargetException thrown) {
            if (thrown.getCause() instanceof IllegalStateException refusal) return "refused " + refusal.getMessage();
            if (thrown.getCause() instanceof SQLException error) return "failed " + error.getErrorCode();
            throw thrown;
        }
    }
}
