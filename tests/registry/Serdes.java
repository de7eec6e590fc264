import com.google.protobuf.DescriptorProtos.DescriptorProto;
import com.google.protobuf.DescriptorProtos.FieldDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import io.apicurio.registry.serde.avro.AvroKafkaDeserializer;
import io.apicurio.registry.serde.avro.AvroKafkaSerializer;
import io.apicurio.registry.serde.protobuf.ProtobufKafkaDeserializer;
import io.apicurio.registry.serde.protobuf.ProtobufKafkaSerializer;
import java.util.HexFormat;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Apicurio's serializers, with no broker. The arguments are URL, TOPIC and avro or protobuf. With a value in hex after them, it
 * prints what that holds. Otherwise it prints a line for each of four records: the value in hex, and each header as NAME=HEX.
 */
public final class Serdes {
    private static final HexFormat HEX = HexFormat.of();

    private Serdes() {}

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0];
        String topic = arguments[1];
        boolean isAvro = arguments[2].equals("avro");
        if (arguments.length > 3) {
            try (Deserializer<?> reader = isAvro ? new AvroKafkaDeserializer<>() : new ProtobufKafkaDeserializer<>()) {
                reader.configure(settings(url, true), false);
                System.out.println(reader.deserialize(topic, new RecordHeaders(), HEX.parseHex(arguments[3])));
            }
            return;
        }
        for (int version = 1; version <= 2; version++) {
            for (boolean usesHeaders : new boolean[] {true, false}) {
                if (isAvro) {
                    print(new AvroKafkaSerializer<>(), settings(url, usesHeaders), topic, avro(version));
                } else {
                    print(new ProtobufKafkaSerializer<>(), settings(url, usesHeaders), topic, protobuf(version));
                }
            }
        }
    }

    private static Map<String, Object> settings(String url, boolean usesHeaders) {
        return Map.of(
                "apicurio.registry.url", url,
                "apicurio.registry.auto-register", true,
                "apicurio.registry.headers.enabled", usesHeaders);
    }

    private static <T> void print(Serializer<T> writer, Map<String, Object> settings, String topic, T value) {
        RecordHeaders headers = new RecordHeaders();
        writer.configure(settings, false);
        StringBuilder line = new StringBuilder(HEX.formatHex(writer.serialize(topic, headers, value)));
        for (Header header : headers) {
            line.append(' ').append(header.key()).append('=').append(HEX.formatHex(header.value()));
        }
        System.out.println(line);
    }

    private static Object avro(int version) {
        SchemaBuilder.FieldAssembler<Schema> fields = SchemaBuilder.record("shop.Order").fields().requiredString("item");
        Schema schema = (version == 1 ? fields : fields.nullableInt("count", 0)).endRecord();
        return new GenericRecordBuilder(schema).set("item", "tea").build();
    }

    private static DynamicMessage protobuf(int version) throws Exception {
        DescriptorProto.Builder order = DescriptorProto.newBuilder().setName("Order");
        order.addFieldBuilder().setName("item").setNumber(1).setType(FieldDescriptorProto.Type.TYPE_STRING);
        if (version == 2) {
            order.addFieldBuilder().setName("count").setNumber(2).setType(FieldDescriptorProto.Type.TYPE_INT32);
        }
        FileDescriptorProto.Builder file = FileDescriptorProto.newBuilder().setName("shop.proto").setPackage("shop");
        file.setSyntax("proto3").addMessageType(DescriptorProto.newBuilder().setName("Other")).addMessageType(order);
        Descriptor type = FileDescriptor.buildFrom(file.build(), new FileDescriptor[0]).findMessageTypeByName("Order");
        return DynamicMessage.newBuilder(type).setField(type.findFieldByName("item"), "tea").build();
    }
}
