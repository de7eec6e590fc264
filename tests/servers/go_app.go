package main

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	file, err := os.OpenFile(os.Getenv("REQUEST_LOG"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	requests := log.New(file, "", 0)
	http.HandleFunc("POST /events", func(w http.ResponseWriter, r *http.Request) {
		var seen struct {
			Headers [][2]string `json:"headers"`
			Body    any         `json:"body"`
		}
		if err := json.NewDecoder(r.Body).Decode(&seen.Body); err != nil && err != io.EOF {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		for name, values := range r.Header {
			for _, value := range values {
				seen.Headers = append(seen.Headers, [2]string{name, value})
			}
		}
		line, err := json.Marshal(seen)
		if err != nil {
			log.Fatal(err)
		}
		requests.Printf("%s", line)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
