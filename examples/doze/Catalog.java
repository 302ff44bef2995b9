import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;

/** A service that builds a large catalog in memory when it starts, and counts its visits there. */
public final class Catalog {
    private static final int SIZE = 2_000_000;

    private record Product(String name, long cents) {}

    private final Map<String, Product> products = new HashMap<>();
    private final AtomicLong visits = new AtomicLong();

    public static void main(String[] args) throws IOException {
        Catalog catalog = new Catalog();
        for (int i = 0; i < SIZE; i++) {
            catalog.products.put("sku-" + i, new Product("Product number " + i, 100 + i % 9_900));
        }
        // Without this, the JDK's server holds back the body of each answer for 40 ms.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/healthz", exchange -> answer(exchange, "ok"));
        server.createContext("/", catalog::visit);
        server.start();
    }

    private void visit(HttpExchange exchange) throws IOException {
        Product product = products.get("sku-" + ThreadLocalRandom.current().nextInt(SIZE));
        answer(exchange, "visit " + visits.incrementAndGet() + ": " + product.name() + " costs " + product.cents() + " cents");
    }

    private static void answer(HttpExchange exchange, String text) throws IOException {
        byte[] body = text.getBytes(StandardCharsets.UTF_8);
        exchange.sendResponseHeaders(200, body.length);
        try (exchange) {
            exchange.getResponseBody().write(body);
        }
    }
}
