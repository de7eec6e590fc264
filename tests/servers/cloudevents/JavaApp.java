import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.cloudevents.CloudEvent;
import io.cloudevents.http.HttpMessageFactory;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

public class JavaApp {
    static Map<String, Object> read(HttpExchange exchange) throws IOException {
        byte[] body = exchange.getRequestBody().readAllBytes();
        CloudEvent event;
        try {
            event = HttpMessageFactory.createReaderFromMultimap(exchange.getRequestHeaders(), body).toEvent();
        } catch (RuntimeException error) {
            return Map.of("error", error.toString());
        }
        Map<String, String> attributes = new HashMap<>();
        event.getAttributeNames().forEach(name -> attributes.put(name, event.getAttribute(name).toString()));
        event.getExtensionNames().forEach(name -> attributes.put(name, event.getExtension(name).toString()));
        String data = event.getData() == null ? "" : new String(event.getData().toBytes(), UTF_8);
        return Map.of("attributes", attributes, "data", data);
    }

    public static void main(String[] args) throws IOException {
        ObjectMapper json = new ObjectMapper();
        Path log = Path.of(System.getenv("REQUEST_LOG"));
        int port = Integer.parseInt(System.getenv("PORT"));
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
        server.createContext("/events", exchange -> {
            Files.writeString(log, json.writeValueAsString(read(exchange)) + "\n", CREATE, APPEND);
            exchange.sendResponseHeaders(204, -1);
            exchange.close();
        });
        server.start();
    }
}
