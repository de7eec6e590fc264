package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
)

// readDaprBatch finds the marks of a batch of raw payloads, which Dapr sends in Base64, and returns the answer,
// which must name each entry.
func readDaprBatch(r *request) []byte {
	markText := base64.StdEncoding.EncodedLen(len(documentStart) + markLength)
	var statuses []string
	for _, entry := range bytes.Split(r.body, []byte(`"entryId":"`))[1:] {
		id, rest, _ := bytes.Cut(entry, []byte(`"`))
		_, event, _ := bytes.Cut(rest, []byte(`"event":"`))
		start := must(base64.StdEncoding.AppendDecode(nil, event[:markText]))
		r.marks = append(r.marks, readMark(start[len(documentStart):]))
		statuses = append(statuses, `{"entryId":"`+string(id)+`","status":"SUCCESS"}`)
	}
	body := `{"statuses":[` + strings.Join(statuses, ",") + `]}`
	return fmt.Appendf(nil, "HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s", len(body), body)
}
