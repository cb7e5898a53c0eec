package secret

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// reach says in which surroundings a text is hidden. Each includes those before it.
type reach uint8

const (
	nowhere reach = iota
	asName        // not as a part of a name, such as my-broker or broker.example.com
	asWord        // not beside a letter or a digit
	anywhere
)

// Replacer hides values. What a text costs does not grow with their number. The zero value has none.
type Replacer struct {
	spellings map[string]reach
	lengths   map[string][]int // of the spellings, by their first bytes
}

// Add adds values.
func (r *Replacer) Add(values []Value) {
	for _, v := range values {
		r.add(v.Text, v.reach())
	}
}

func (r *Replacer) add(value string, where reach) {
	text := strings.TrimSpace(value)
	if text == "" || where == nowhere {
		return
	}
	if r.spellings == nil {
		r.spellings, r.lengths = map[string]reach{}, map[string][]int{}
	}
	quoted, encoded := strconv.Quote(text), base64.StdEncoding.EncodeToString([]byte(value))
	for _, spelling := range []string{encoded, text, quoted[1 : len(quoted)-1], url.QueryEscape(text), url.User(text).String()} {
		r.spellings[spelling] = max(r.spellings[spelling], where)
		if start := spelling[:min(len(spelling), shortest)]; !slices.Contains(r.lengths[start], len(spelling)) {
			r.lengths[start] = append(r.lengths[start], len(spelling))
		}
	}
	r.spellings[encoded] = anywhere
}

// Replace returns text without the values. Of two that overlap, neither shows.
func (r *Replacer) Replace(text string) string {
	var shown strings.Builder
	done := 0
	for i := 0; i < len(text) && r.spellings != nil; i++ {
		end := r.endOfValue(text, i)
		if end > i && i >= done {
			shown.WriteString(text[done:i] + Hidden)
		}
		if end > i {
			done = max(done, end)
		}
	}
	if done == 0 {
		return text
	}
	return shown.String() + text[done:]
}

// endOfValue returns the end of the longest value that is to be hidden at from, or else from.
func (r *Replacer) endOfValue(text string, from int) int {
	end := from
	for n := 1; n <= min(shortest, len(text)-from); n++ {
		for _, length := range r.lengths[text[from:from+n]] {
			if to := from + length; to > end && to <= len(text) {
				where := r.spellings[text[from:to]]
				if where != nowhere && !goesOn(text, from, -1, where) && !goesOn(text, to-1, 1, where) {
					end = to
				}
			}
		}
	}
	return end
}

// goesOn reports whether the word or the name that has its edge at i continues in a direction.
func goesOn(text string, i, step int, where reach) bool {
	is := func(i int, set string) bool { return i >= 0 && i < len(text) && strings.IndexByte(set, text[i]) >= 0 }
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return where != anywhere && is(i, alphanumeric) &&
		(is(i+step, alphanumeric) || where == asName && is(i+step, "-_.") && is(i+2*step, alphanumeric))
}
