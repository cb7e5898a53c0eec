package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// maxFileBytes is several times the 3 MiB that the API server takes for one object.
const maxFileBytes = 16 << 20

// parseFile splits a file into its documents.
func parseFile(name string, r io.Reader) ([]*Document, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err == nil && len(text) > maxFileBytes {
		err = fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	f := &file{name: name}
	if err == nil {
		err = f.parse(jsonAsYAML(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f.documents, nil
}

var (
	separators = regexp.MustCompile(`^(?:\s|---)*`)
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// jsonAsYAML respells the JSON objects at the start of text, on the same lines. YAML needs
// a separator between them, and lacks two of JSON's escapes: \/ and surrogate pairs.
func jsonAsYAML(text []byte) []byte {
	var respelt []byte
	for {
		var object json.RawMessage
		rest := text[len(separators.Find(text)):]
		if !bytes.HasPrefix(rest, []byte("{")) || json.NewDecoder(bytes.NewReader(rest)).Decode(&object) != nil || !utf8.Valid(object) {
			return append(respelt, text...)
		}
		lineBreaks := max(bytes.Count(text[:len(text)-len(rest)], []byte("\n")), min(len(respelt), 1))
		respelt = append(respelt, strings.Repeat("\n", lineBreaks)+"--- "...)
		respelt = append(respelt, jsonString.ReplaceAllFunc(object, func(quoted []byte) []byte {
			var value string
			_ = json.Unmarshal(quoted, &value) // it is part of valid JSON
			return strconv.AppendQuote(nil, value)
		})...)
		text = rest[len(object):]
	}
}

// file collects the documents of one file.
type file struct {
	name      string
	documents []*Document
}

// anchorName is the one place where the parser quotes its input, which may be a Secret's.
var anchorName = regexp.MustCompile("anchor '.*' referenced")

func (f *file) parse(text []byte) error {
	var values decoder
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var root yaml.Node
		if err := parser.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			cause := anchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor; text that starts with * needs quotes")
			return errors.New("it cannot be read as YAML or JSON: " + strings.Replace(cause, "any token", "any token, such as a tab or a backtick", 1))
		}
		content, err := values.value(root.Content[0], nil)
		if err == nil {
			err = f.add(root.Content[0], content)
		}
		if err != nil {
			return err
		}
	}
}

// add adds an object, or the items of a List. content is what n decodes to.
func (f *file) add(n *yaml.Node, content any) error {
	fields, isObject := content.(map[string]any)
	if content != nil && !isObject {
		return fmt.Errorf("line %d: it is not a Kubernetes object, which is a map with a kind", n.Line)
	}
	d := &Document{Unstructured: &unstructured.Unstructured{Object: fields}, File: f.name, node: n}
	_, list := child(n, "items")
	if list == nil || !strings.HasSuffix(d.GetKind(), "List") {
		if len(fields) > 0 {
			f.documents = append(f.documents, d)
		}
		return nil
	}
	items, _ := fields["items"].([]any)
	for i, item := range items {
		if err := f.add(list.Content[i], item); err != nil {
			return err
		}
	}
	return nil
}
