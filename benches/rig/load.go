package main

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var batchCodecs = map[string]kgo.CompressionCodec{
	"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

type loadOptions struct {
	brokers, topic, encoding, compression, file                        string
	messages, skip, size, partitions, keys, headers, chunk, lone, rate int
	largeEvery, batch                                                  int
	hot, skew                                                          float64
	blank                                                              bool
	orders                                                             orders
}

func parseLoadOptions(arguments []string) (o loadOptions) {
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	flags.StringVar(&o.brokers, "brokers", "", "a broker's address")
	flags.StringVar(&o.topic, "topic", "", "an existing topic")
	flags.StringVar(&o.encoding, "encoding", "", "the codec of each message")
	flags.StringVar(&o.compression, "compression", "", "the codec of Kafka's batches")
	flags.StringVar(&o.file, "file", "", "send this file, already encoded, as the only message")
	flags.IntVar(&o.messages, "messages", 1, "how many messages")
	flags.IntVar(&o.skip, "skip", 0, "how many of them an earlier run has sent")
	flags.IntVar(&o.size, "size", 1024, "bytes of each, before encoding")
	flags.IntVar(&o.partitions, "partitions", 1, "the topic's partitions")
	flags.IntVar(&o.keys, "keys", 1, "how many keys to draw from")
	flags.IntVar(&o.headers, "headers", 0, "extra headers on each message")
	flags.IntVar(&o.chunk, "chunk", 0, "split messages into chunks of this many bytes")
	flags.IntVar(&o.lone, "lone", 0, "the number of a message that shares its key with no other")
	flags.IntVar(&o.rate, "rate", 0, "messages a second; 0 is as fast as possible")
	flags.IntVar(&o.largeEvery, "large-every", 0, "one in this many messages is 256 times as large")
	flags.IntVar(&o.batch, "batch", 1_000_012, "the most bytes of one of Kafka's batches")
	flags.Float64Var(&o.hot, "hot", 0, "this share of the messages has one key")
	flags.Float64Var(&o.skew, "skew", 0, "this share of the messages goes to one partition")
	flags.BoolVar(&o.blank, "blank", false, "documents hold nothing but their mark and filler, which compresses well")
	flags.StringVar(&o.orders.language, "schema", "", "send orders in avro or protobuf, in place of JSON")
	flags.IntVar(&o.orders.lines, "lines", 15, "of each order")
	flags.IntVar(&o.orders.wide, "wide", 0, "more fields of each order")
	flags.IntVar(&o.orders.deep, "deep", 0, "orders within each order")
	check(flags.Parse(arguments))
	o.orders.random = rand.New(rand.NewPCG(3, 3))
	return o
}

// load fills a topic with marked messages whose keys are drawn at random.
func load(arguments []string) {
	o := parseLoadOptions(arguments)
	client := o.producer()
	defer client.Close()
	send := func(key int, value []byte, id int) {
		for _, record := range o.records(key, value, id) {
			client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
		}
	}
	if o.file != "" {
		send(0, must(os.ReadFile(o.file)), 0)
	} else {
		o.generate(send)
	}
	check(client.Flush(context.Background()))
}

func (o loadOptions) producer() *kgo.Client {
	linger := 50 * time.Millisecond
	if o.rate > 0 {
		linger = 0
	}
	return must(kgo.NewClient(kgo.SeedBrokers(o.brokers), kgo.DefaultProduceTopic(o.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(batchCodecs[o.compression]),
		kgo.ProducerBatchMaxBytes(int32(o.batch)),
		kgo.ProducerLinger(linger), kgo.MaxBufferedRecords(50_000), kgo.MaxBufferedBytes(32<<20),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RecordDeliveryTimeout(2*time.Minute)))
}

func (o loadOptions) generate(send func(key int, value []byte, id int)) {
	random, source, encode := rand.New(rand.NewPCG(2, 2)), newDocuments(o.size), newEncoder(o.encoding)
	lastOfPartition, lastOfKey := make([]uint32, o.partitions), make([]uint32, o.keys+1)
	large := *source
	large.size *= 256
	source.blank = o.blank
	start := time.Now()
	for id := range o.messages {
		key := o.drawKey(random)
		if id+1 == o.lone {
			key = o.keys
		}
		partition := key % o.partitions
		lastOfPartition[partition]++
		m := mark{partition: uint32(partition), number: lastOfPartition[partition], previous: lastOfKey[key]}
		lastOfKey[key] = m.number
		if id < o.skip {
			continue
		}
		if o.rate > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(id-o.skip) * time.Second / time.Duration(o.rate))))
		}
		if o.orders.language != "" {
			send(key, o.orders.make(m), id)
		} else if o.largeEvery > 0 && id%o.largeEvery == 0 {
			send(key, encode(large.make(m)), id)
		} else {
			send(key, encode(source.make(m)), id)
		}
	}
}

func (o loadOptions) drawKey(random *rand.Rand) int {
	key := random.IntN(o.keys)
	switch {
	case o.hot > 0 && random.Float64() < o.hot:
		return 0
	case o.skew > 0 && random.Float64() < o.skew:
		return key - key%o.partitions
	}
	return key
}

// records gives the one record of a message, or its chunks.
func (o loadOptions) records(key int, value []byte, id int) (records []*kgo.Record) {
	var headers []kgo.RecordHeader
	for i := range o.headers {
		headers = append(headers, header("x-field-"+strconv.Itoa(i), "value-of-field-"+strconv.Itoa(i)))
	}
	if o.encoding != "" {
		headers = append(headers, header("content-encoding", o.encoding))
	}
	if o.encoding == "lz4-block" {
		headers = append(headers, header("uncompressed-size", o.size))
	}
	whole := kgo.Record{
		Partition: int32(key % o.partitions), Key: []byte("key-" + strconv.Itoa(key)), Value: value, Headers: headers,
	}
	if o.chunk == 0 {
		return []*kgo.Record{&whole}
	}
	headers = append(headers, header("chunk-message-id", id), header("chunk-count", (len(value)+o.chunk-1)/o.chunk),
		header("chunk-total-size", len(value)), header("chunk-crc32", fmt.Sprintf("%08x", crc32.ChecksumIEEE(value))))
	for part := range slices.Chunk(value, o.chunk) {
		chunk := whole
		chunk.Value, chunk.Headers = part, append(slices.Clone(headers), header("chunk-index", len(records)))
		records = append(records, &chunk)
	}
	return records
}

func header(name string, value any) kgo.RecordHeader {
	return kgo.RecordHeader{Key: name, Value: fmt.Append(nil, value)}
}
