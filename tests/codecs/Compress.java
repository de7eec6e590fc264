import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.pulsar.common.compression.CompressionCodec;
import org.apache.pulsar.common.compression.CompressionCodecLZ4;
import org.apache.pulsar.common.compression.CompressionCodecSnappy;
import org.apache.pulsar.common.compression.CompressionCodecZLib;
import org.apache.pulsar.common.compression.CompressionCodecZstd;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;

/** Writes FILE.SYSTEM.CODEC beside each FILE given, with every compressor of RocketMQ and of Pulsar. */
public final class Compress {
  private static final int ROCKETMQ_DEFAULT_LEVEL = 5;

  private Compress() {}

  public static void main(String[] files) throws IOException {
    for (String file : files) {
      byte[] body = Files.readAllBytes(Path.of(file));
      Files.write(Path.of(file + ".rocketmq.zlib"), rocketmq(CompressionType.ZLIB, body));
      Files.write(Path.of(file + ".rocketmq.lz4"), rocketmq(CompressionType.LZ4, body));
      Files.write(Path.of(file + ".rocketmq.zstd"), rocketmq(CompressionType.ZSTD, body));
      Files.write(Path.of(file + ".pulsar.zlib"), pulsar(new CompressionCodecZLib(), body));
      Files.write(Path.of(file + ".pulsar.lz4-block"), pulsar(new CompressionCodecLZ4(), body));
      Files.write(Path.of(file + ".pulsar.zstd"), pulsar(new CompressionCodecZstd(), body));
      Files.write(Path.of(file + ".pulsar.snappy"), pulsar(new CompressionCodecSnappy(), body));
    }
  }

  private static byte[] rocketmq(CompressionType type, byte[] body) throws IOException {
    return CompressorFactory.getCompressor(type).compress(body, ROCKETMQ_DEFAULT_LEVEL);
  }

  private static byte[] pulsar(CompressionCodec codec, byte[] body) {
    return ByteBufUtil.getBytes(codec.encode(Unpooled.wrappedBuffer(body)));
  }
}
