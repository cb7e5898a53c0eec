package stamp

import (
	"encoding/json"
	"strings"
)

// A restart reads and writes the record of every object. So the usual one, whose strings need
// no escapes, is spared encoding/json: see BenchmarkRecord. Any other goes through that.

// recordLayout is the text before each of a record's strings, in the order of Record.fields.
var recordLayout = [...]string{
	`{"workflow":"`, `","dependent":"`, `","primary":{"group":"`, `","kind":"`, `","namespace":"`, `","name":"`, `","uid":"`, `"},"object":"`,
}

const recordEnd, retainedEnd = `"}`, `","retain":true}`

func (r *Record) fields() [len(recordLayout)]*string {
	p := &r.Primary
	return [...]*string{&r.Workflow, &r.Dependent, &p.Group, &p.Kind, &p.Namespace, &p.Name, (*string)(&p.UID), &r.Object}
}

// isPlain reports whether JSON writes a string as it is, and does not omit it.
func isPlain(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return text != ""
}

func (r Record) text() string {
	text := make([]byte, 0, 512)
	for i, field := range r.fields() {
		if !isPlain(*field) {
			encoded, _ := json.Marshal(r) // strings and a bool always encode
			return string(encoded)
		}
		text = append(append(text, recordLayout[i]...), *field...)
	}
	if r.Retain {
		return string(append(text, retainedEnd...))
	}
	return string(append(text, recordEnd...))
}

func parseRecord(text string) (Record, error) {
	if r, is := parseUsualRecord(text); is {
		return r, nil
	}
	var r Record
	err := json.Unmarshal([]byte(text), &r)
	return r, err
}

// parseUsualRecord returns a record whose strings are parts of the text.
func parseUsualRecord(text string) (r Record, is bool) {
	for i, field := range r.fields() {
		rest, found := strings.CutPrefix(text, recordLayout[i])
		end := strings.IndexByte(rest, '"')
		if !found || end < 0 || !isPlain(rest[:end]) {
			return Record{}, false
		}
		*field, text = rest[:end], rest[end:]
	}
	r.Retain = text == retainedEnd
	return r, r.Retain || text == recordEnd
}
