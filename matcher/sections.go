package matcher

import (
	"strings"
	"sync"

	"github.com/espalier/espalier/internal/content"
)

// A section is what an entry of managedFields owns under one of an object's top fields. A dependent's objects mostly
// have the same spec there, and a primary's the same metadata. Once read, it is never changed.
type section struct {
	text string
	owned
}

// recentSections holds the last section for each hash of a text. With maxSectionBytes, that bounds each to a few megabytes.
type recentSections [128]section

// sectionTables is a pool, so that nothing of objects that have gone outlives an idle spell.
var sectionTables = sync.Pool{New: func() any { return new(recentSections) }}

const maxSectionBytes = 8 << 10

// section reads an object, unless one with the same text has been read lately.
func (r *fieldsReader) section() (owned, error) {
	if !r.next('{') {
		return owned{}, errFieldsSyntax
	}
	text := firstObject(r.rest)
	r.rest = r.rest[len(text):]
	if len(text) > maxSectionBytes {
		return parseSection(text)
	}
	recent := sectionTables.Get().(*recentSections)
	defer sectionTables.Put(recent)
	slot := &recent[content.HashText(text)%uint64(len(recent))]
	if slot.text == text {
		return slot.owned, nil
	}
	text = strings.Clone(text) // or it would keep the whole entry alive
	o, err := parseSection(text)
	if err == nil {
		*slot = section{text, o}
	}
	return o, err
}

func parseSection(text string) (owned, error) {
	r := fieldsReader{rest: text, open: make([]member, 0, 8), closed: make([]member, 0, strings.Count(text, "{"))}
	return r.whole()
}

// firstObject returns the JSON object that a text begins with, or all of the text if that never ends.
func firstObject(text string) string {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return text[:i+1]
			}
		}
	}
	return text
}
