import io.confluent.parallelconsumer.*;
import io.confluent.parallelconsumer.vertx.VertxParallelStreamProcessor;
import io.vertx.core.Future;
import io.vertx.core.Vertx;
import io.vertx.core.buffer.Buffer;
import io.vertx.ext.web.client.*;
import java.io.*;
import java.time.Duration;
import java.util.*;
import org.apache.hc.client5.http.classic.HttpClient;
import org.apache.hc.client5.http.classic.methods.HttpPost;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.apache.hc.core5.http.ContentType;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.hc.core5.http.io.entity.EntityUtils;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** Confluent's Parallel Consumer in key order, posting through its Vert.x module or from its thread pool. */
public class Peer {
  static final int CONCURRENCY = Integer.parseInt(System.getenv("CONCURRENCY"));
  static final int BATCH = Integer.parseInt(System.getenv("BATCH"));
  // 0 lets it choose, which is cheaper behind a quick app.
  static final int BUFFER = CONCURRENCY > 64 ? 8192 : 0;
  static final String URL = System.getenv("URL");
  // If it is set, the answers go there in transactions.
  static final String REPLY_TOPIC = System.getenv("REPLY_TOPIC");
  static final List<String> TOPICS = List.of(System.getenv("TOPIC"));

  public static void main(String[] args) {
    var consumer = new KafkaConsumer<>(Map.<String, Object>of("bootstrap.servers", System.getenv("BROKERS"),
        "group.id", System.getenv("GROUP"), "enable.auto.commit", false, "auto.offset.reset", "earliest",
        "session.timeout.ms", 6000), new StringDeserializer(), new ByteArrayDeserializer());
    // With the default buffer and commit interval it stands still for seconds at a time behind a slow app.
    var options = ParallelConsumerOptions.<String, byte[]>builder().consumer(consumer).maxConcurrency(CONCURRENCY)
        .messageBufferSize(BUFFER).commitInterval(Duration.ofSeconds(1))
        .batchSize(BATCH).ordering(ParallelConsumerOptions.ProcessingOrder.KEY);
    if (!REPLY_TOPIC.isEmpty()) {
      var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", System.getenv("BROKERS"),
          "transactional.id", System.getenv("GROUP"), "linger.ms", 0), new StringSerializer(), new ByteArraySerializer());
      options.producer(producer).commitMode(ParallelConsumerOptions.CommitMode.PERIODIC_TRANSACTIONAL_PRODUCER)
          .commitInterval(Duration.ofMillis(100));
    }
    if (args[0].equals("vertx")) vertx(options.build()); else threads(options.build());
  }

  static void vertx(ParallelConsumerOptions<String, byte[]> options) {
    var client = WebClient.create(Vertx.vertx(), new WebClientOptions().setMaxPoolSize(CONCURRENCY));
    var processor = VertxParallelStreamProcessor.<String, byte[]>createEosStreamProcessor(options);
    processor.subscribe(TOPICS);
    processor.vertxFuture(poll -> {
      var request = client.postAbs(URL).putHeader("content-type", "application/json");
      headers(poll).forEach(request::putHeader);
      return request.sendBuffer(Buffer.buffer(body(poll)))
          .compose(answer -> answer.statusCode() / 100 == 2 ? Future.succeededFuture() : Future.failedFuture("refused"));
    });
  }

  static void threads(ParallelConsumerOptions<String, byte[]> options) {
    var pool = PoolingHttpClientConnectionManagerBuilder.create().setMaxConnPerRoute(CONCURRENCY).setMaxConnTotal(CONCURRENCY).build();
    var client = HttpClients.createMinimal(pool);
    var processor = ParallelStreamProcessor.<String, byte[]>createEosStreamProcessor(options);
    processor.subscribe(TOPICS);
    if (REPLY_TOPIC.isEmpty()) {
      processor.poll(poll -> post(client, poll));
    } else {
      processor.pollAndProduce(poll -> new ProducerRecord<>(REPLY_TOPIC, poll.key(), post(client, poll)));
    }
  }

  static byte[] post(HttpClient client, PollContext<String, byte[]> poll) {
    var request = new HttpPost(URL);
    headers(poll).forEach(request::addHeader);
    request.setEntity(new ByteArrayEntity(body(poll), ContentType.APPLICATION_JSON));
    try {
      return client.execute(request, answer -> {
        if (answer.getCode() / 100 != 2) throw new IOException("refused");
        return REPLY_TOPIC.isEmpty() ? null : EntityUtils.toByteArray(answer.getEntity());
      });
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  static Map<String, String> headers(PollContext<String, byte[]> poll) {
    if (BATCH > 1) return Map.of();
    var record = poll.getSingleConsumerRecord();
    return Map.of("kafka-topic", record.topic(), "kafka-partition", "" + record.partition(),
        "kafka-offset", "" + record.offset(), "kafka-key", record.key());
  }

  static byte[] body(PollContext<String, byte[]> poll) {
    if (BATCH == 1) return poll.value();
    var out = new ByteArrayOutputStream(BATCH * 1100);
    for (var record : poll) {
      out.write(out.size() == 0 ? '[' : ',');
      out.writeBytes(record.value());
    }
    out.write(']');
    return out.toByteArray();
  }
}
