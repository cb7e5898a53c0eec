package matcher

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// A step is one element of a path that a person or the server wrote.
type step struct {
	field string
	key   map[string]string // selects a list item by its fields, if not nil
	index int               // selects a list item by position, if not negative
}

func (s step) selects(item any) bool {
	for name, text := range s.key {
		if value := keyField(item, name); value == nil || scalarText(value) != text {
			return false
		}
	}
	return true
}

// keyField reads a key such as name or metadata.name. An item that is an object, such as
// a claim template, goes by either.
func keyField(item any, name string) any {
	fields := asMap(item)
	switch outer, inner, nested := strings.Cut(name, "."); {
	case fields[name] != nil:
		return fields[name]
	case nested:
		return keyField(fields[outer], inner)
	case name == "name":
		return asMap(fields["metadata"])[name]
	}
	return nil
}

// parsePath reads paths such as a.b[name=x,port=80].c["d.e"][0].
func parsePath(text string) ([]step, error) {
	var path []step
	for rest := "." + text; rest != ""; {
		s, err := step{index: -1}, error(nil)
		switch rest[0] {
		case '.':
			s.field, rest = cutBefore(rest[1:], ".[] \t\n\"=*")
			if s.field == "" {
				err = errors.New("a field name is missing")
			}
		case '[':
			s, rest, err = parseBrackets(rest[1:])
		default:
			err = fmt.Errorf("unexpected %q", rest[0])
		}
		if err != nil {
			return nil, err
		}
		path = append(path, s)
	}
	return path, nil
}

func parseBrackets(text string) (step, string, error) {
	s := step{index: -1}
	for {
		name, rest, err := parseWord(text, "=,]")
		if err != nil {
			return s, "", err
		}
		if rest[0] == ']' && s.key == nil {
			s.field = name
			if i, err := strconv.Atoi(name); err == nil && text[0] != '"' {
				s.index = max(i, 0)
			}
			return s, rest[1:], nil
		}
		if rest[0] != '=' {
			return s, "", fmt.Errorf("%s needs a value, as in [name=main]", name)
		}
		value, rest, err := parseWord(rest[1:], ",]")
		if err != nil {
			return s, "", err
		}
		if s.key == nil {
			s.key = map[string]string{}
		}
		s.key[name] = value
		if text = rest[1:]; rest[0] == ']' {
			return s, text, nil
		}
	}
}

// parseWord reads a bare or quoted word. Without an error, rest starts with one of ends.
func parseWord(text, ends string) (word, rest string, err error) {
	if quoted, err := strconv.QuotedPrefix(text); err == nil && text[0] == '"' {
		word, _ = strconv.Unquote(quoted)
		rest = text[len(quoted):]
	} else if word, rest = cutBefore(text, ends+"[\"'*?@ "); word == "" {
		return "", "", errors.New(`brackets must hold a key such as [name=main] or ["a.b/c"]`)
	}
	if rest == "" || !strings.Contains(ends, rest[:1]) {
		return "", "", fmt.Errorf("expected ] after %s", word)
	}
	return word, rest, nil
}

func cutBefore(text, chars string) (before, rest string) {
	if i := strings.IndexAny(text, chars); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}

// pathText writes a path in the form that parsePath reads.
func pathText(path fieldpath.Path) string {
	var b strings.Builder
	for _, e := range path {
		b.WriteString(elementText(e))
	}
	return strings.TrimPrefix(b.String(), ".")
}

func elementText(e fieldpath.PathElement) string {
	switch {
	case e.FieldName != nil:
		return fieldText(*e.FieldName)
	case e.Value != nil:
		return "[=" + wordText((*e.Value).Unstructured()) + "]"
	case e.Key != nil:
		pairs := make([]string, len(*e.Key))
		for i, f := range *e.Key {
			pairs[i] = f.Name + "=" + wordText(f.Value.Unstructured())
		}
		return "[" + strings.Join(pairs, ",") + "]"
	}
	return e.String()
}

func fieldText(name string) string {
	if isPlain(name, "-_") {
		return "." + name
	}
	return "[" + strconv.Quote(name) + "]"
}

func wordText(value any) string {
	text := scalarText(value)
	if isPlain(text, "-_./:") {
		return text
	}
	return strconv.Quote(text)
}

func isPlain(s, punctuation string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r)
	})
}

// scalarText gives a number one spelling, whichever type a decoder chose for it.
func scalarText(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}
