package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"slices"
	"strconv"
	"time"
)

var (
	answerDone     = []byte("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
	answerRejected = []byte("HTTP/1.1 422 Unprocessable Content\r\ncontent-length: 0\r\n\r\n")
	answerBusy     = []byte("HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n")
	answerDown     = []byte("HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n")
	answerNotFound = []byte("HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
)

type appOptions struct {
	anySize, echo                 bool
	socket, certificate, ordering string
	batches, dapr, timed, watched bool
	delay, tailDelay, warmUp      time.Duration
	tailEvery, rejectEvery, hang  int
	tailRun, workers              int
	refusals
}

// A held request waits for its delay to pass.
type held struct {
	since, until time.Time
	marks        []mark
	answer       []byte
	to           answerer
}

type answerer interface{ answer([]byte) }

type app struct {
	appOptions
	tally
	watch
	queues  [2][]held // for the usual and the tail delay, so each is sorted by time
	served  time.Duration
	queued  time.Duration
	freeAt  []time.Time // when each worker will be free, the soonest first
	firstAt int64
	delays  []time.Duration
}

// serve runs the app. It prints its port, then a report for each line of standard input, and ends with that input.
func serve(arguments []string) {
	a := &app{}
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	flags.StringVar(&a.socket, "socket", "", "listen on this Unix socket, not on loopback")
	flags.StringVar(&a.certificate, "certificate", "", "serve TLS, without delays, and write the certificate here")
	flags.BoolVar(&a.anySize, "any-size", false, "a schema has changed the bodies, so their sizes are not checked")
	flags.BoolVar(&a.echo, "echo", false, "answer with the request's body")
	flags.StringVar(&a.ordering, "ordering", "key", "the order to check: key or partition")
	flags.BoolVar(&a.batches, "batches", false, "a request may hold many messages")
	flags.BoolVar(&a.dapr, "dapr", false, "batches are Dapr's")
	flags.BoolVar(&a.timed, "timed", false, "measure each message's delay since its sending")
	flags.DurationVar(&a.delay, "delay", 0, "how long a request takes")
	flags.DurationVar(&a.tailDelay, "tail-delay", 0, "how long a request of the tail takes")
	flags.IntVar(&a.tailEvery, "tail-every", 0, "one in this many requests is of the tail")
	flags.IntVar(&a.rejectEvery, "reject-every", 0, "one in this many requests is rejected")
	flags.IntVar(&a.hang, "hang", 0, "the number of a message that gets no answer")
	flags.IntVar(&a.tailRun, "tail-run", 0, "usual requests and those of the tail take turns, in runs of this many")
	flags.IntVar(&a.workers, "workers", 0, "requests past this many wait in a queue")
	flags.DurationVar(&a.warmUp, "warm-up", 0, "for this long, all requests are of the tail")
	flags.BoolVar(&a.watched, "watched", false, "measure the longest lane, and the longest wait of each partition")
	a.refusals.addFlags(flags)
	check(flags.Parse(arguments))
	a.freeAt = make([]time.Time, a.workers)
	if a.certificate != "" {
		serveTLS(a)
	} else {
		servePlain(a)
	}
}

func (a *app) handle(r *request, to answerer) {
	if !r.post {
		to.answer(answerNotFound)
		return
	}
	answer := answerDone
	if a.echo {
		r.echo = append(r.echo[:0], "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: "...)
		r.echo = append(append(strconv.AppendInt(r.echo, int64(len(r.body)), 10), "\r\n\r\n"...), r.body...)
		answer = r.echo
	} else if len(r.body) > 0 {
		answer = readDaprBatch(r)
	}
	a.inspect(r)
	if a.hang > 0 && slices.ContainsFunc(r.marks, func(m mark) bool { return int(m.number) == a.hang }) {
		return
	}
	if a.refuses(r.marks, len(a.queues[0])+len(a.queues[1]), time.Unix(0, a.firstAt)) {
		a.Refused++
		to.answer(a.refusal())
		return
	}
	if a.rejectEvery > 0 && a.Requests%a.rejectEvery == 0 {
		answer = answerRejected
	}
	h := held{marks: r.marks, answer: answer, to: to}
	if a.delay == 0 {
		a.finish(h)
		return
	}
	queue, delay := 0, a.delay
	if a.isOfTail() {
		queue, delay = 1, a.tailDelay
	}
	h.since = time.Now()
	if a.workers > 0 {
		wait := max(0, a.freeAt[0].Sub(h.since))
		h.since = h.since.Add(wait)
		a.queued += wait
		a.freeAt = append(a.freeAt[1:], h.since.Add(delay))
	}
	h.until = h.since.Add(delay)
	a.queues[queue] = append(a.queues[queue], h)
}

func (a *app) isOfTail() bool {
	return a.tailEvery > 0 && a.Requests%a.tailEvery == 0 ||
		a.tailRun > 0 && a.Requests/a.tailRun%2 == 1 ||
		a.warmUp > 0 && time.Since(time.Unix(0, a.firstAt)) < a.warmUp
}

func (a *app) inspect(r *request) {
	if a.Requests++; a.Requests == 1 {
		a.firstAt = time.Now().UnixNano()
	}
	if len(r.marks) == 0 || !a.batches && !a.anySize && int(r.marks[0].size) != r.size {
		a.Damaged++
	}
	for i, m := range r.marks {
		a.checkOrder(m, r.marks[:i], a.ordering)
		if a.watched {
			a.note(m, a.ordering)
		}
		if a.timed {
			a.delays = append(a.delays, time.Since(time.Unix(0, m.sentAt)))
		}
	}
}

func (a *app) finish(h held) {
	for _, m := range h.marks {
		a.add(m)
	}
	a.served += h.until.Sub(h.since)
	h.to.answer(h.answer)
}

// finishDue answers the held requests whose time has come, and returns how long the next one has left.
func (a *app) finishDue() time.Duration {
	wait := time.Hour
	for i, queue := range a.queues {
		for len(queue) > 0 {
			if left := time.Until(queue[0].until); left > 0 {
				wait = min(wait, left)
				break
			}
			a.finish(queue[0])
			queue = queue[1:]
		}
		a.queues[i] = queue
	}
	return wait
}

type report struct {
	counts
	Missing       int       `json:"missing"`
	ServedSeconds float64   `json:"served_seconds"` // the time that requests have spent in their delays
	QueuedSeconds float64   `json:"queued_seconds"` // and waiting for a worker
	FirstAt       float64   `json:"first_at"`
	MedianDelayMs float64   `json:"median_delay_ms"`
	P99DelayMs    float64   `json:"p99_delay_ms"`
	LongestLane   int       `json:"longest_lane"`
	Waits         []float64 `json:"waits"`
}

func (a *app) obey(command string) {
	switch command {
	case "report":
	case "open":
		a.delays = nil
		a.openWindow()
	case "close":
		a.close()
		a.closeWindow()
		a.delay, a.hang, a.refusals = 0, 0, refusals{}
	default:
		log.Fatalf("unknown command %q", command)
	}
	check(json.NewEncoder(os.Stdout).Encode(a.report()))
}

func (a *app) report() report {
	served := a.served
	for _, h := range slices.Concat(a.queues[:]...) {
		served += max(0, min(time.Since(h.since), h.until.Sub(h.since)))
	}
	r := report{counts: a.counts, Missing: a.missing(), ServedSeconds: served.Seconds(), FirstAt: float64(a.firstAt) / 1e9}
	r.QueuedSeconds, r.LongestLane, r.Waits = a.queued.Seconds(), a.longestLane, a.waits
	if count := len(a.delays); count > 0 {
		slices.Sort(a.delays)
		r.MedianDelayMs, r.P99DelayMs = a.delays[count/2].Seconds()*1e3, a.delays[count*99/100].Seconds()*1e3
	}
	return r
}
