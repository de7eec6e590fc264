package main

import "slices"

// Counts are totals since the app's start.
type counts struct {
	Messages    int `json:"messages"` // answered, without repeats
	Requests    int `json:"requests"`
	Refused     int `json:"refused"`
	Repeats     int `json:"repeats"`
	OrderFaults int `json:"order_faults"`
	Damaged     int `json:"damaged"`
}

// A tally knows which messages have been answered.
type tally struct {
	counts
	answered [][]bool // by partition and number
	due      []int    // by partition: the highest number answered when the window closed
}

func (t *tally) has(partition, number uint32) bool {
	return int(partition) < len(t.answered) && int(number) < len(t.answered[partition]) && t.answered[partition][number]
}

// checkOrder counts a fault if the message before m is neither answered nor earlier in the same request.
func (t *tally) checkOrder(m mark, earlier []mark, ordering string) {
	previous := m.previous
	if ordering == "partition" {
		previous = m.number - 1
	}
	if previous == 0 || t.has(m.partition, previous) {
		return
	}
	for _, e := range slices.Backward(earlier) {
		if e.number == previous && e.partition == m.partition {
			return
		}
	}
	t.OrderFaults++
}

func (t *tally) add(m mark) {
	if t.has(m.partition, m.number) {
		t.Repeats++
		return
	}
	for int(m.partition) >= len(t.answered) {
		t.answered = append(t.answered, nil)
	}
	for int(m.number) >= len(t.answered[m.partition]) {
		t.answered[m.partition] = append(t.answered[m.partition], false)
	}
	t.answered[m.partition][m.number] = true
	t.Messages++
}

// close makes every message due that lies before an answered one of its partition.
func (t *tally) close() {
	t.due = nil
	for _, answered := range t.answered {
		t.due = append(t.due, len(answered)-1)
	}
}

func (t *tally) missing() (missing int) {
	for partition, last := range t.due {
		for number := 1; number <= last; number++ {
			if !t.answered[partition][number] {
				missing++
			}
		}
	}
	return missing
}
