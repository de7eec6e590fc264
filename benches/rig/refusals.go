package main

import (
	"flag"
	"math/rand/v2"
	"time"
)

// Refusals are the ways in which the app answers 429 or 503, which it does at once.
type refusals struct {
	recordEvery, capacity int
	share                 float64
	atFirst               time.Duration
	unavailable           bool
}

func (r *refusals) addFlags(flags *flag.FlagSet) {
	flags.IntVar(&r.recordEvery, "refuse-record-every", 0, "one in this many records is always refused")
	flags.Float64Var(&r.share, "refuse-share", 0, "this share of the requests is refused, at random")
	flags.IntVar(&r.capacity, "capacity", 0, "requests past this many at a time are refused")
	flags.DurationVar(&r.atFirst, "refuse-at-first", 0, "all requests are refused for this long")
	flags.BoolVar(&r.unavailable, "unavailable", false, "a refusal is 503, not 429")
}

func (r *refusals) refusal() []byte {
	if r.unavailable {
		return answerDown
	}
	return answerBusy
}

func (r *refusals) refuses(marks []mark, busy int, firstRequest time.Time) bool {
	return r.recordEvery > 0 && len(marks) > 0 && int(marks[0].number)%r.recordEvery == 0 ||
		r.share > 0 && rand.Float64() < r.share ||
		r.capacity > 0 && busy >= r.capacity ||
		r.atFirst > 0 && time.Since(firstRequest) < r.atFirst
}
