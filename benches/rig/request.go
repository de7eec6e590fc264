package main

import (
	"bytes"
	"log"
	"strconv"
)

// A request is the state of one connection's HTTP parser. It keeps the marks of a body, not the body.
type request struct {
	inBody    bool
	post      bool
	size      int
	remaining int
	partial   []byte // the start of a head or a mark that a read has cut
	marks     []mark
	body      []byte // kept only for Dapr's batches, and to be echoed
	echo      []byte
}

// feed takes the next bytes of a connection, and reports whether they complete a request. No contender pipelines.
func (r *request) feed(data []byte, o *appOptions) bool {
	if !r.inBody {
		if data = r.readHead(data); !r.inBody {
			return false
		}
	}
	if r.remaining -= len(data); r.remaining < 0 {
		log.Fatal("a request has more bytes than its content-length")
	}
	if o.echo {
		r.body = append(r.body, data...)
	}
	if o.dapr && o.batches {
		r.body = append(r.body, data...)
	} else {
		r.readMarks(data, o.batches)
	}
	r.inBody = r.remaining > 0
	return !r.inBody
}

// readHead returns the bytes that follow the head.
func (r *request) readHead(data []byte) []byte {
	const lengthName = "content-length:"
	if len(r.partial) > 0 {
		data = append(r.partial, data...)
	}
	r.size, r.partial = 0, nil
	for rest := data; ; {
		end := bytes.IndexByte(rest, '\n')
		if end < 0 {
			r.partial = bytes.Clone(data)
			return nil
		}
		line := rest[:end]
		rest = rest[end+1:]
		if end <= 1 {
			r.inBody, r.post, r.remaining, r.marks, r.body = true, data[0] == 'P', r.size, r.marks[:0], r.body[:0]
			return rest
		}
		if line[0]|0x20 == 'c' && end > len(lengthName) && bytes.EqualFold(line[:len(lengthName)], []byte(lengthName)) {
			r.size = must(strconv.Atoi(string(bytes.TrimSpace(line[len(lengthName):]))))
		}
	}
}

func (r *request) readMarks(data []byte, many bool) {
	if len(r.partial) > 0 {
		taken := min(markLength-len(r.partial), len(data))
		r.partial, data = append(r.partial, data[:taken]...), data[taken:]
		if len(r.partial) < markLength {
			return
		}
		r.marks, r.partial = append(r.marks, readMark(r.partial)), nil
	}
	for many || len(r.marks) == 0 {
		start := bytes.IndexByte(data, markSign)
		if start < 0 {
			return
		}
		if len(data)-start < markLength {
			r.partial = bytes.Clone(data[start:])
			return
		}
		r.marks, data = append(r.marks, readMark(data[start:])), data[start+markLength:]
	}
}
