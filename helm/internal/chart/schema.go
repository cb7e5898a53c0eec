package chart

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
)

// compileSchema stands in for Helm's validation, which reads files and URLs, and quotes the values.
func compileSchema(text []byte) (*jsonschema.Schema, error) {
	const url = "file:///values.schema.json"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		// A decoder's offset leaves out the space before the value.
		if exact, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(any))); ok {
			syntax = exact
		}
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noReferences{})
	if err := compiler.AddResource(url, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(url)
	if refused, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return nil, fmt.Errorf("the reference to %s is refused; copy that schema into this file", refused.URL)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if violation, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return nil, fmt.Errorf("it is not a valid schema: %s", describe(violation, []string{""}, "/")[0])
		}
	}
	return schema, err
}

type noReferences struct{}

func (noReferences) Load(url string) (any, error) {
	if strings.HasPrefix(url, "urn:") {
		return true, nil // as in Helm, it allows anything
	}
	return nil, errors.ErrUnsupported
}

// validate checks the merged values against the schemas of a chart and of its enabled subcharts.
func (c *Chart) validate(chart *helmchart.Chart, values map[string]any) error {
	const shown = 5
	found := c.violations(chart, values, []string{".Values"})
	if len(found) == 0 {
		return nil
	}
	slices.Sort(found)
	if found = slices.Compact(found); len(found) > shown {
		found = append(found[:shown], fmt.Sprintf("and %d more", len(found)-shown))
	}
	return fmt.Errorf("the values break values.schema.json: %s", strings.Join(found, "; "))
}

func (c *Chart) violations(chart *helmchart.Chart, values map[string]any, path []string) (found []string) {
	if schema := c.schemas[string(chart.Schema)]; schema != nil {
		if violation, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(values)); ok {
			found = describe(violation, path, ".")
		}
	}
	for _, subchart := range chart.Dependencies() {
		if below, ok := values[subchart.Name()].(map[string]any); ok {
			found = append(found, c.violations(subchart, below, append(slices.Clip(path), subchart.Name()))...)
		}
	}
	return found
}

// describe words the innermost causes. It quotes no text of a value, which may be a password.
func describe(violation *jsonschema.ValidationError, path []string, separator string) (found []string) {
	for _, cause := range violation.Causes {
		found = append(found, describe(cause, path, separator)...)
	}
	if found != nil {
		return found
	}
	var why string
	switch k := violation.ErrorKind.(type) {
	case *kind.Pattern:
		why = "does not match the pattern " + k.Want
	case *kind.Format:
		why = "is not a valid " + k.Want
	case *kind.AdditionalProperties:
		slices.Sort(k.Properties)
		why = "has no key " + strings.Join(k.Properties, ", ")
	default:
		why = k.LocalizedString(message.NewPrinter(language.English))
	}
	return []string{strings.Join(slices.Concat(path, violation.InstanceLocation), separator) + ": " + why}
}
