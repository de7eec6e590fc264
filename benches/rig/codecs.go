package main

import (
	"bytes"
	"io"
	"log"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// An encoder returns bytes that the caller may keep.
type encoder func(plain []byte) []byte

func newEncoder(name string) encoder {
	switch name {
	case "":
		return bytes.Clone
	case "zlib":
		return streamed(zlib.NewWriter(nil))
	case "gzip":
		return streamed(gzip.NewWriter(nil))
	case "lz4":
		writer := lz4.NewWriter(nil)
		check(writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb)))
		return streamed(writer)
	case "zstd":
		return streamed(must(zstd.NewWriter(nil, zstd.WithWindowSize(2<<20))))
	case "snappy":
		return func(plain []byte) []byte { return snappy.Encode(nil, plain) }
	case "lz4-block":
		var compressor lz4.Compressor
		return func(plain []byte) []byte {
			block := make([]byte, lz4.CompressBlockBound(len(plain)))
			return block[:must(compressor.CompressBlock(plain, block))]
		}
	}
	log.Fatalf("unknown encoding %q", name)
	return nil
}

func streamed(writer interface {
	io.WriteCloser
	Reset(io.Writer)
}) encoder {
	return func(plain []byte) []byte {
		var out bytes.Buffer
		writer.Reset(&out)
		must(writer.Write(plain))
		check(writer.Close())
		return out.Bytes()
	}
}
