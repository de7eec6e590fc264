package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
)

func read(r *http.Request) map[string]any {
	event, err := cehttp.NewEventFromHTTPRequest(r)
	if err == nil {
		err = event.Validate()
	}
	if err != nil {
		return map[string]any{"error": err.Error()}
	}
	// Without its data, an event's JSON form is its attributes.
	data := string(event.Data())
	event.DataEncoded = nil
	return map[string]any{"attributes": event, "data": data}
}

func main() {
	file, err := os.OpenFile(os.Getenv("REQUEST_LOG"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /events", func(w http.ResponseWriter, r *http.Request) {
		if err := json.NewEncoder(file).Encode(read(r)); err != nil {
			log.Fatal(err)
		}
		w.WriteHeader(http.StatusNoContent)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
