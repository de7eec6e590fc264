<!-- RocketMQ's and Pulsar's own compressors, with only the libraries that those classes load. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>outrigger</groupId>
  <artifactId>codecs</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId><artifactId>rocketmq-common</artifactId><version>5.5.1</version>
      <exclusions>
        <exclusion><groupId>io.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>io.netty</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>io.opentelemetry</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.squareup.okio</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.rocksdb</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency><groupId>org.apache.pulsar</groupId><artifactId>pulsar-common</artifactId><version>4.2.4</version></dependency>
  </dependencies>
</project>
