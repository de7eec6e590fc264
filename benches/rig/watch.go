package main

import "time"

// A watch knows how long the longest lane is, and the longest time that each partition has had no request.
type watch struct {
	places      map[[2]uint32]int // of each message in its lane, by partition and number
	longestLane int
	began       time.Time
	lastSeen    []time.Time
	waits       []float64 // in seconds
}

func (w *watch) note(m mark, ordering string) {
	if w.places == nil {
		w.places, w.began = map[[2]uint32]int{}, time.Now()
	}
	place := int(m.number)
	if ordering != "partition" {
		place = w.places[[2]uint32{m.partition, m.previous}] + 1
		w.places[[2]uint32{m.partition, m.number}] = place
	}
	w.longestLane = max(w.longestLane, place)
	for int(m.partition) >= len(w.waits) {
		w.waits, w.lastSeen = append(w.waits, 0), append(w.lastSeen, w.began)
	}
	w.endWait(int(m.partition))
}

func (w *watch) endWait(partition int) {
	now := time.Now()
	w.waits[partition], w.lastSeen[partition] = max(w.waits[partition], now.Sub(w.lastSeen[partition]).Seconds()), now
}

func (w *watch) openWindow() {
	w.closeWindow()
	clear(w.waits)
}

func (w *watch) closeWindow() {
	for partition := range w.waits {
		w.endWait(partition)
	}
}
