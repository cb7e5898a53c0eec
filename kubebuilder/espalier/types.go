package main

import (
	"fmt"
	"go/ast"
	"regexp"
	"slices"
	"strings"
)

// hasPlaceholderTypes reports whether the spec and the status have only the fields that go/v4 gives them.
func (s *scaffold) hasPlaceholderTypes() bool {
	only := func(part, field string) bool {
		t, err := s.part(part)
		return err == nil && len(t.fields.List) == 1 && t.field(field) != nil
	}
	return only("spec", "foo") && only("status", "conditions")
}

var emptySpec = regexp.MustCompile(`(?m)^spec:\n(?: *#.*\n)*\z`)

// writeSpec replaces go/v4's placeholders, in the types and in the sample.
func (s *scaffold) writeSpec() error {
	for _, name := range []string{"spec", "status"} {
		t, err := s.part(name)
		if err != nil {
			return err
		}
		if err := s.replace(t, t.fields.Opening+1, t.fields.Closing, render(name, s.resource)); err != nil {
			return err
		}
	}
	sample := s.project.sampleFile(s.resource)
	s.files[sample] = emptySpec.ReplaceAllLiteralString(s.files[sample], render("sample", s.resource))
	return nil
}

// addStatus adds the fields and markers that the kind lacks. It removes nothing, so it serves for
// types that the user has edited too.
func (s *scaffold) addStatus() error {
	status, err := s.part("status")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(status.fields.List, func(f *ast.Field) bool { return f.Names == nil || required(f) }) {
		// An embedded struct may have the fields already, and a default that lacks a required field makes the CRD invalid.
		s.note("The status of %s has an embedded or a required field, so it is left as it is. It needs conditions and observedGeneration.", s.resource.Kind)
		return s.addMarkers()
	}
	var missing string
	for _, name := range []string{"conditions", "observedGeneration"} {
		if status.field(name) == nil {
			missing += render(name, nil)
		}
	}
	if strings.Contains(missing, "metav1.") && !strings.Contains(status.text, `metav1 "`) {
		return fmt.Errorf("%s: give the status of %s the field Conditions []metav1.Condition", status.path, s.resource.Kind)
	}
	if err := s.replace(status, status.fields.Closing, status.fields.Closing, missing); err != nil {
		return err
	}

	kind, err := s.structure(s.resource.Kind)
	if err != nil {
		return err
	}
	if field := kind.field("status"); !strings.Contains(field.Doc.Text(), "+kubebuilder:default") {
		if err := s.replace(kind, field.Pos(), field.Pos(), "// +kubebuilder:default={\"observedGeneration\":-1}\n"); err != nil {
			return err
		}
	}
	return s.addMarkers()
}

func required(field *ast.Field) bool {
	says := func(marker string) bool {
		return strings.Contains(field.Doc.Text(), "+"+strings.ToLower(marker)) || strings.Contains(field.Doc.Text(), "validation:"+marker)
	}
	omitted := slices.ContainsFunc(jsonTag(field), func(option string) bool { return option == "omitempty" || option == "-" })
	return says("Required") || !omitted && !says("Optional")
}

// markers are those of the kind, each with what shows that it is there already.
var markers = []struct{ present, marker string }{
	{`subresource:status`, `subresource:status`},
	{`printcolumn:.*name="?ready\b`, `printcolumn:name="Ready",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].status"`},
	{`printcolumn:.*name="?reason\b`, `printcolumn:name="Reason",type=string,JSONPath=".status.conditions[?(@.type=='Ready')].reason"`},
	{`printcolumn:.*name="?age\b`, `printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"`},
}

var markerLine = regexp.MustCompile(`(?m)^// ?\+kubebuilder:.*\n`)

func (s *scaffold) addMarkers() error {
	kind, err := s.structure(s.resource.Kind)
	if err != nil {
		return err
	}
	comments := kind.text[offset(kind.preamble):offset(kind.start)]
	var missing string
	for _, m := range markers {
		if !regexp.MustCompile(`(?i)\+kubebuilder:` + m.present).MatchString(comments) {
			missing += "// +kubebuilder:" + m.marker + "\n"
		}
	}
	end := len(comments)
	if lines := markerLine.FindAllStringIndex(comments, -1); lines != nil {
		end = lines[len(lines)-1][1]
	}
	return s.replace(kind, kind.preamble, kind.start, comments[:end]+missing+comments[end:])
}
