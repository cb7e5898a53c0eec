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
	var shown []marker
	var literals []string
	start := 0
	for first != "" || second != "" {
		rest, other := first[start:], second[min(start, len(second)):]
		i := slices.IndexFunc(markers, func(m marker) bool { return strings.HasPrefix(rest, m.first) && strings.HasPrefix(other, m.second) })
		switch {
		case i >= 0:
			shown, literals = append(shown, markers[i]), append(literals, first[:start])
			first, second, start = rest[len(markers[i].first):], other[len(markers[i].second):], 0
			continue
		case rest == "" && other == "":
		case rest == "" || other == "" || rest[0] != other[0]: // a value in a form that cannot be read back
			return nil
		default:
			start++
			continue
		}
		break
	}
	if shown == nil {
		return nil
	}
	if len(shown) == 1 && literals[0] == "" && first == "" && len(candidates) == 1 && candidates[0] != "" {
		return map[marker]string{shown[0]: candidates[0]} // which need not be UTF-8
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
		pattern, err := regexp.Compile(expression + regexp.QuoteMeta(first) + `$`)
		if err != nil { // not UTF-8
			return nil
		}
		matching := slices.DeleteFunc(slices.Clone(candidates), func(text string) bool { return !pattern.MatchString(text) })
		if len(matching) == 1 {
			found := map[marker]string{}
			for i, text := range pattern.FindStringSubmatch(matching[0])[1:] {
				found[shown[i]] = text
			}
			return found
		}
	}
	return nil
}
