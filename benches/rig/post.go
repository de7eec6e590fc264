package main

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net/http"
	"sync"
)

// post sends marked documents to a URL, as an app does to publish.listen.
func post(arguments []string) {
	flags := flag.NewFlagSet("post", flag.ExitOnError)
	url := flags.String("url", "", "where to post")
	messages := flags.Int("messages", 1, "how many documents")
	size := flags.Int("size", 1024, "bytes of each")
	concurrency := flags.Int("concurrency", 1, "requests in flight")
	check(flags.Parse(arguments))
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: *concurrency}}
	bodies := make(chan []byte, *concurrency)
	var senders sync.WaitGroup
	for range *concurrency {
		senders.Go(func() {
			for body := range bodies {
				answer := must(client.Post(*url, "application/json", bytes.NewReader(body)))
				text := must(io.ReadAll(answer.Body))
				check(answer.Body.Close())
				if answer.StatusCode != http.StatusOK {
					log.Fatalf("%s: %s", answer.Status, text)
				}
			}
		})
	}
	source := newDocuments(*size)
	for number := 1; number <= *messages; number++ {
		bodies <- bytes.Clone(source.make(mark{number: uint32(number)}))
	}
	close(bodies)
	senders.Wait()
}
