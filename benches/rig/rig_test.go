package main

import (
	"fmt"
	"slices"
	"testing"
)

type ignore struct{}

func (ignore) answer([]byte) {}

var source = newDocuments(256)

// deliver sends one request to the app, in reads of the given size.
func deliver(a *app, read int, extra string, marks ...mark) {
	var body []byte
	for _, m := range marks {
		body = append(body, source.make(m)...)
	}
	text := fmt.Appendf(nil, "POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s%s", len(body)+len(extra), body, extra)
	var r request
	for part := range slices.Chunk(text, read) {
		if r.feed(part, &a.appOptions) {
			a.handle(&r, ignore{})
		}
	}
}

func TestABatchIsCountedWhereverReadsCutIt(t *testing.T) {
	for read := 1; read < 700; read++ {
		a := &app{batches: true}
		deliver(a, read, "", mark{number: 1}, mark{number: 2, previous: 1})
		if want := (counts{Messages: 2, Requests: 1}); a.counts != want {
			t.Fatalf("reads of %d bytes: %+v", read, a.counts)
		}
	}
}

func TestEachFaultIsCounted(t *testing.T) {
	a := &app{}
	deliver(a, 100, "", mark{number: 1})
	deliver(a, 100, "", mark{number: 1})
	deliver(a, 100, "", mark{number: 3, previous: 2})
	deliver(a, 100, "stray", mark{number: 4, previous: 1})
	a.close()
	want := counts{Messages: 3, Requests: 4, Repeats: 1, OrderFaults: 1, Damaged: 1}
	if a.counts != want || a.missing() != 1 {
		t.Fatalf("%+v, %d missing", a.counts, a.missing())
	}
}
