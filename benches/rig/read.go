package main

import (
	"context"
	"flag"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// read checks the committed replies in a topic as the app checks requests, and prints one report.
func read(arguments []string) {
	flags := flag.NewFlagSet("read", flag.ExitOnError)
	brokers := flags.String("brokers", "", "a broker's address")
	topic := flags.String("topic", "", "the reply topic")
	messages := flags.Int("messages", 1, "end after this many, or after 10 s with none")
	warmUp := flags.Int("warm-up", 0, "the delays of this many are left out")
	check(flags.Parse(arguments))
	client := must(kgo.NewClient(kgo.SeedBrokers(*brokers), kgo.ConsumeTopics(*topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted())))
	defer client.Close()
	a := &app{}
	for silent := false; a.Messages < *messages && !silent; {
		patience, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		client.PollFetches(patience).EachRecord(func(record *kgo.Record) {
			r := request{size: len(record.Value)}
			r.readMarks(record.Value, false)
			a.timed = a.Messages >= *warmUp
			a.inspect(&r)
			for _, m := range r.marks {
				a.add(m)
			}
		})
		silent = patience.Err() != nil
		cancel()
	}
	a.obey("report")
}
