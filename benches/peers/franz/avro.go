package main

import (
	"encoding/json"
	"net/http"

	"github.com/hamba/avro/v2"
)

type order struct {
	Mark     string `avro:"mark" json:"mark"`
	ID       int64  `avro:"id" json:"id"`
	Customer string `avro:"customer" json:"customer"`
	Lines    []line `avro:"lines" json:"lines"`
	Inner    *order `avro:"inner" json:"inner"`
}

type line struct {
	Sku   string  `avro:"sku" json:"sku"`
	Title string  `avro:"title" json:"title"`
	Count int32   `avro:"count" json:"count"`
	Price float64 `avro:"price" json:"price"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fetchSchema knows that there is only one, which favours it. Without a registry it gives nil.
func fetchSchema(registry string) avro.Schema {
	if registry == "" {
		return nil
	}
	answer := must(http.Get(registry + "/schemas/ids/1"))
	defer answer.Body.Close()
	var found struct{ Schema string }
	must(0, json.NewDecoder(answer.Body).Decode(&found))
	return avro.MustParse(found.Schema)
}

func toJSON(schema avro.Schema, framed []byte) []byte {
	var decoded order
	must(0, avro.Unmarshal(schema, framed[5:], &decoded))
	return must(json.Marshal(&decoded))
}
