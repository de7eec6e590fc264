package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
)

func main() {
	http.HandleFunc("POST /events", func(w http.ResponseWriter, r *http.Request) {
		key, _ := url.PathUnescape(r.Header.Get("kafka-key")) // Bytes, which need not be text.
		var order struct{ Item string }
		if r.Header.Get("kafka-tombstone") == "true" { // It has no body.
			order.Item = "deleted"
		} else if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest) // Makes it a dead letter.
			return
		}
		fmt.Printf("%s %x %s\n", r.Header.Get("idempotency-key"), key, order.Item)
		w.WriteHeader(http.StatusNoContent)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8080"), nil))
}
