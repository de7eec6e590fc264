package main

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

const (
	documentStart = `{"mark":"`
	// More than any codec's window, so that reusing text does not flatter compression.
	textBytes = 16 << 20
)

var words = []string{"amber", "basket", "copper", "delta", "ember", "fennel", "garnet", "harbour", "indigo", "juniper"}

// documents makes JSON of an exact size, the same on every run but for the time in the mark.
type documents struct {
	size   int
	blank  bool
	items  [][]byte
	next   int
	buffer []byte
}

func newDocuments(size int) *documents {
	random := rand.New(rand.NewPCG(1, 1))
	d := &documents{size: size}
	for total := 0; total < textBytes; {
		item := fmt.Appendf(nil, `{"sku":"%08x","name":"%s %s","count":%d,"price":%d.%02d,"gift":%t},`,
			random.Uint32(), words[random.IntN(len(words))], words[random.IntN(len(words))],
			random.IntN(20), random.IntN(500), random.IntN(100), random.IntN(2) == 0)
		d.items = append(d.items, item)
		total += len(item)
	}
	return d
}

// make returns a document that is valid until the next call.
func (d *documents) make(m mark) []byte {
	const middle, end = `{}],"note":"`, `"}`
	if d.buffer == nil {
		d.buffer = make([]byte, 0, d.size)
	}
	text := append(d.buffer, documentStart...)[:len(documentStart)+markLength]
	text = append(text, `","items":[`...)
	for !d.blank && len(text)+len(d.items[d.next])+len(middle)+len(end) <= d.size {
		text = append(text, d.items[d.next]...)
		d.next = (d.next + 1) % len(d.items)
	}
	text = append(text, middle...)
	text = append(text, bytes.Repeat([]byte{'.'}, d.size-len(text)-len(end))...)
	text = append(text, end...)
	m.size, m.sentAt = uint32(d.size), time.Now().UnixNano()
	m.write(text[len(documentStart):])
	return text
}

// printDocuments writes documents with a line end between them.
func printDocuments(arguments []string) {
	flags := flag.NewFlagSet("print", flag.ExitOnError)
	messages := flags.Int("messages", 1, "how many documents")
	size := flags.Int("size", 1024, "bytes of each")
	check(flags.Parse(arguments))
	source, out := newDocuments(*size), bufio.NewWriterSize(os.Stdout, 1<<20)
	for number := 1; number <= *messages; number++ {
		if number > 1 {
			check(out.WriteByte('\n'))
		}
		must(out.Write(source.make(mark{number: uint32(number)})))
	}
	check(out.Flush())
}
