package main

import (
	"encoding/binary"
	"encoding/hex"
)

// A mark is all that the app needs to know of a message. It travels in the body, behind the only '@' there,
// so the app finds it in any contender's envelope without parsing JSON.
type mark struct {
	partition uint32
	number    uint32 // its place in the partition, from 1
	previous  uint32 // the number of its key's previous message, or 0
	size      uint32
	sentAt    int64 // nanoseconds since the epoch
}

const (
	markSign   = '@'
	markBytes  = 24
	markLength = 1 + 2*markBytes
)

func (m mark) write(text []byte) {
	var raw [markBytes]byte
	binary.BigEndian.PutUint32(raw[0:], m.partition)
	binary.BigEndian.PutUint32(raw[4:], m.number)
	binary.BigEndian.PutUint32(raw[8:], m.previous)
	binary.BigEndian.PutUint32(raw[12:], m.size)
	binary.BigEndian.PutUint64(raw[16:], uint64(m.sentAt))
	text[0] = markSign
	hex.Encode(text[1:], raw[:])
}

func readMark(text []byte) mark {
	var raw [markBytes]byte
	must(hex.Decode(raw[:], text[1:markLength]))
	return mark{
		partition: binary.BigEndian.Uint32(raw[0:]),
		number:    binary.BigEndian.Uint32(raw[4:]),
		previous:  binary.BigEndian.Uint32(raw[8:]),
		size:      binary.BigEndian.Uint32(raw[12:]),
		sentAt:    int64(binary.BigEndian.Uint64(raw[16:])),
	}
}
