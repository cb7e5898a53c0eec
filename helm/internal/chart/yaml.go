package chart

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// A source is YAML from a file, or from a template.
type source struct {
	file, text string
	spans      []span // of a template
}

type document struct {
	line    int // of the text
	content map[string]any
}

// at names a line of the text by the file's line.
func (s source) at(line int) string {
	return s.file + ":" + strconv.Itoa(templateLine(s.spans, line))
}

// As in Helm, text may follow on the same line: a template that trims too much still works.
var separator = regexp.MustCompile(`(?m)^---[ \t]*`)

// documents reads the text with the parser that Helm and kubectl use, and leaves out what is empty.
func (s source) documents() (documents []document, _ error) {
	next := 1
	for _, part := range separator.Split(s.text, -1) {
		text := strings.TrimLeft(part, " \t\r\n")
		first := next + strings.Count(part[:len(part)-len(text)], "\n")
		next += strings.Count(part, "\n")
		if strings.HasPrefix(text, "%YAML") { // a directive belongs to the next document
			continue
		}
		if s.spans != nil {
			text += "\n" // as Helm does, which shows in a block of text at the end
		} else {
			text = part[strings.LastIndexByte(part[:len(part)-len(text)], '\n')+1:] // Helm trims only templates
		}
		data, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			line, why := explainYAML(err, text)
			return nil, fmt.Errorf("%s: the YAML is broken: %s", s.at(first+line-1), why)
		}
		d := document{line: first}
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				break
			}
			d.line++
		}
		if json.Unmarshal(data, &d.content) != nil {
			return nil, fmt.Errorf("%s: this is text or a list, where keys and values are expected", s.at(d.line))
		}
		if len(d.content) > 0 {
			documents = append(documents, d)
		}
	}
	return documents, nil
}

var (
	syntaxError   = regexp.MustCompile(`^yaml: (?:line (\d+): )?((?:did not find|could not find|found|mapping|block sequence|control characters|invalid leading|invalid trailing|document contains|exceeded)[^\n]*)$`)
	unknownAnchor = regexp.MustCompile(`^yaml: unknown anchor '(.*)' referenced$`)
)

// explainYAML passes on only those of the parser's messages that quote nothing, since the text may be a Secret.
func explainYAML(err error, text string) (line int, why string) {
	if match := syntaxError.FindStringSubmatch(err.Error()); match != nil {
		line, _ = strconv.Atoi(match[1])
		// The parser counts from zero, and the scanner from one.
		if slices.ContainsFunc([]string{"key", "node content", "'-' indicator", "',' or ']'", "',' or '}'", "<document start>"},
			func(what string) bool { return match[2] == "did not find expected "+what }) {
			line++
		}
		lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
		line = max(1, min(line, len(lines)))
		return line, match[2] + unseenCause(lines, line)
	}
	if match := unknownAnchor.FindStringSubmatch(err.Error()); match != nil {
		before, _, _ := strings.Cut(text, "*"+match[1])
		return strings.Count(before, "\n") + 1, "a value begins with *, and needs quotes"
	}
	return 1, "a key or a value in this document has a type that JSON lacks; does a value that begins with { or ! need quotes?"
}

// unseenCause looks near a broken line for what a person would overlook, and the parser does not name.
func unseenCause(lines []string, line int) string {
	switch near := strings.Join(lines[max(0, line-2):line], "\n"); {
	case strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t"):
		return "; indent with spaces, and not with tabs"
	case strings.HasPrefix(lines[line-1], "```"):
		return "; remove the Markdown fence"
	case strings.Contains(near, "\u00a0"):
		return "; this line or the one before has a no-break space (U+00A0)"
	}
	return ""
}
