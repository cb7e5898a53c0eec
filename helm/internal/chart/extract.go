package chart

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A part is a generated value, or the Cert or the Key of one.
type part struct {
	key   string
	index int // in entry.texts
}

// A form is a way in which templates print a value, and from which it can be had again.
type form int

const (
	verbatim form = iota
	inBase64
	decoded   // it is base64 by itself, and stands in a Secret's data as it is
	lowerCase // the case is lost, so this and the next count only if the value shows in no other form
	upperCase
)

func (f form) of(text string) string {
	switch f {
	case inBase64:
		return base64.StdEncoding.EncodeToString([]byte(text))
	case decoded:
		if data, err := base64.StdEncoding.DecodeString(text); err == nil && len(data) > 0 {
			return string(data)
		}
	case lowerCase:
		return strings.ToLower(text)
	case upperCase:
		return strings.ToUpper(text)
	}
	return text
}

// A marker is a part as it would show in each of two renders with different values.
type marker struct {
	part
	form          form
	first, second string
}

func markersOf(first, second store) (markers []marker) {
	for _, key := range first.keys() {
		if other, ok := second[key]; ok && other.isSecret() {
			for i, text := range first[key].texts() {
				for f := verbatim; f <= upperCase && text != ""; f++ {
					markers = append(markers, marker{part{key, i}, f, f.of(text), f.of(other.texts()[i])})
				}
			}
		}
	}
	slices.SortStableFunc(markers, func(a, b marker) int { return cmp.Compare(len(b.first), len(a.first)) })
	return markers
}

// extract returns what the live text has in the places where the two renders have a marker. If other
// values have changed the text around them, it tries each line by itself.
func extract(markers []marker, first, second, live string) map[marker]string {
	if found := match(markers, first, second, []string{live}); found != nil || !strings.Contains(first, "\n") {
		return found
	}
	found, firsts, seconds := map[marker]string{}, strings.Split(first, "\n"), strings.Split(second, "\n")
	for i := range min(len(firsts), len(seconds)) {
		for m, text := range match(markers, firsts[i], seconds[i], strings.Split(live, "\n")) {
			found[m] = text
		}
	}
	return found
}

// match does that for the one candidate that has the same text around the markers.
func match(markers []marker, first, second string, candidates []string) map[marker]string {
	shown, literals := split(markers, first, second)
	if shown == nil {
		return nil
	}
	withTwins := func(texts []string) map[marker]string { // such as a key, and the Key of its certificate
		found := map[marker]string{}
		for i, text := range texts {
			for _, m := range markers {
				if m.form == shown[i].form && m.first == shown[i].first && m.second == shown[i].second && (m == shown[i] || len(m.first) > 64) {
					found[m] = text
				}
			}
		}
		return found
	}
	if len(shown) == 1 && literals[0]+literals[1] == "" && len(candidates) == 1 && candidates[0] != "" {
		return withTwins(candidates) // which need not be UTF-8
	}
	// The length tells two values apart where nothing stands between them. But a person may have set another.
	for _, sameLength := range []bool{true, false} {
		expression := `(?s)^`
		for i, m := range shown {
			capture := `(.+?)`
			if sameLength && len(m.first) == len(m.second) && len(m.first) <= 256 {
				capture = fmt.Sprintf(`(.{%d})`, len(m.first))
			}
			expression += regexp.QuoteMeta(literals[i]) + capture
		}
		pattern, err := regexp.Compile(expression + regexp.QuoteMeta(literals[len(shown)]) + `$`)
		if err != nil { // not UTF-8
			return nil
		}
		matching := slices.DeleteFunc(slices.Clone(candidates), func(text string) bool { return !pattern.MatchString(text) })
		if len(matching) == 1 {
			return withTwins(pattern.FindStringSubmatch(matching[0])[1:])
		}
	}
	return nil
}

// split returns the markers in two texts, and the literal text before, between and after them. It returns
// nothing if the texts differ elsewhere too: that is a value in a form that cannot be read back.
func split(markers []marker, first, second string) (shown []marker, literals []string) {
	for at := 0; at < len(first) || at < len(second); {
		rest, other := first[at:], second[at:]
		i := slices.IndexFunc(markers, func(m marker) bool { return strings.HasPrefix(rest, m.first) && strings.HasPrefix(other, m.second) })
		switch {
		case i >= 0:
			shown, literals = append(shown, markers[i]), append(literals, first[:at])
			first, second, at = rest[len(markers[i].first):], other[len(markers[i].second):], 0
		case rest == "" || other == "" || rest[0] != other[0]:
			return nil, nil
		default:
			at++
		}
	}
	return shown, append(literals, first)
}
