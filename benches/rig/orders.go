package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// orders makes framed values of the schemas in driver/schemas.py, which have the id 1.
type orders struct {
	language          string
	lines, wide, deep int
	random            *rand.Rand
}

func (o orders) make(m mark) []byte {
	text := make([]byte, markLength)
	m.sentAt = time.Now().UnixNano()
	m.write(text)
	if o.language == "avro" {
		return o.order(&avroWriter{[]byte{0, 0, 0, 0, 1}}, string(text), o.deep)
	}
	return o.order(&protobufWriter{bytes: []byte{0, 0, 0, 0, 1, 0}}, string(text), o.deep)
}

// A writer is given a record's fields in their order.
type writer interface {
	text(string)
	integer(int64)
	double(float64)
	// list is given a way to make each item's bytes. An optional record is a list of at most one.
	list(count int, isOptional bool, item func(writer) []byte)
	done() []byte
}

func (o orders) order(w writer, markText string, deep int) []byte {
	w.text(markText)
	w.integer(o.random.Int64N(1 << 40))
	w.text(o.words(2))
	w.list(o.lines, false, o.line)
	w.list(min(deep, 1), true, func(inner writer) []byte { return o.order(inner, "", deep-1) })
	for range o.wide {
		w.integer(o.random.Int64N(1000))
	}
	return w.done()
}

func (o orders) line(w writer) []byte {
	w.text(fmt.Sprintf("%08x", o.random.Uint32()))
	w.text(o.words(6))
	w.integer(o.random.Int64N(20))
	w.double(float64(o.random.IntN(50_000)) / 100)
	return w.done()
}

func (o orders) words(count int) string {
	drawn := make([]string, count)
	for i := range drawn {
		drawn[i] = words[o.random.IntN(len(words))]
	}
	return strings.Join(drawn, " ")
}

type avroWriter struct{ bytes []byte }

func (w *avroWriter) done() []byte    { return w.bytes }
func (w *avroWriter) integer(n int64) { w.bytes = binary.AppendVarint(w.bytes, n) }
func (w *avroWriter) text(s string)   { w.integer(int64(len(s))); w.bytes = append(w.bytes, s...) }
func (w *avroWriter) double(f float64) {
	w.bytes = binary.LittleEndian.AppendUint64(w.bytes, math.Float64bits(f))
}

func (w *avroWriter) list(count int, isOptional bool, item func(writer) []byte) {
	w.integer(int64(count))
	for range count {
		item(w)
	}
	if count > 0 && !isOptional {
		w.integer(0)
	}
}

type protobufWriter struct {
	bytes []byte
	field uint64
}

func (w *protobufWriter) done() []byte { return w.bytes }
func (w *protobufWriter) tag(wireType uint64) {
	w.bytes = binary.AppendUvarint(w.bytes, w.field<<3|wireType)
}

func (w *protobufWriter) delimited(s string) {
	w.tag(2)
	w.bytes = append(binary.AppendUvarint(w.bytes, uint64(len(s))), s...)
}

func (w *protobufWriter) text(s string) { w.field++; w.delimited(s) }

func (w *protobufWriter) integer(n int64) {
	w.field++
	w.tag(0)
	w.bytes = binary.AppendUvarint(w.bytes, uint64(n))
}

func (w *protobufWriter) double(f float64) {
	w.field++
	w.tag(1)
	w.bytes = binary.LittleEndian.AppendUint64(w.bytes, math.Float64bits(f))
}

func (w *protobufWriter) list(count int, _ bool, item func(writer) []byte) {
	w.field++
	for range count {
		w.delimited(string(item(&protobufWriter{})))
	}
}
