import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.zip.CRC32;
import java.util.zip.DeflaterInputStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends a file as one compressed, chunked message: SendChunks BROKERS TOPIC KEY FILE. */
public final class SendChunks {
  // Under Kafka's default limit, with room for a dead letter's headers.
  private static final int CHUNK_SIZE = 900_000;

  private SendChunks() {}

  /** The key puts all chunks on one partition. Returns once the broker has them all. */
  static void send(Producer<String, byte[]> producer, String topic, String key, byte[] body)
      throws IOException, InterruptedException, ExecutionException {
    byte[] packed;
    try (var zlib = new DeflaterInputStream(new ByteArrayInputStream(body))) {
      packed = zlib.readAllBytes();
    }
    var crc = new CRC32();
    crc.update(packed);
    String id = UUID.randomUUID().toString();
    int count = (packed.length + CHUNK_SIZE - 1) / CHUNK_SIZE;
    for (int index = 0; index < count; index++) {
      int start = index * CHUNK_SIZE;
      byte[] chunk = Arrays.copyOfRange(packed, start, Math.min(start + CHUNK_SIZE, packed.length));
      var record = new ProducerRecord<>(topic, key, chunk);
      Map.of(
              "content-encoding", "zlib",
              "chunk-message-id", id,
              "chunk-index", Integer.toString(index),
              "chunk-count", Integer.toString(count),
              "chunk-total-size", Integer.toString(packed.length),
              "chunk-crc32", String.format("%08x", crc.getValue()))
          .forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
      producer.send(record).get();
    }
  }

  public static void main(String[] args) throws IOException, InterruptedException, ExecutionException {
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
    try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
      send(producer, args[1], args[2], Files.readAllBytes(Path.of(args[3])));
    }
  }
}
