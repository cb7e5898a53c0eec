package preview

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/secret"
)

// Secrets hides the values of some Secrets, also where they were copied to.
type Secrets struct{ values *secret.Replacer }

// SecretsOf collects the values of the Secrets among objects, any of which may be nil.
// It leaves out the primary's name and namespace: to hide those would give them away.
func SecretsOf(primary client.Object, objects []*unstructured.Unstructured) Secrets {
	return Secrets{secret.Hider(slices.DeleteFunc(secret.Values(objects...), func(value secret.Value) bool {
		text := strings.TrimSpace(value.Text)
		return text == primary.GetName() || text == primary.GetNamespace()
	}))}
}

// Hide returns text without the values.
func (s Secrets) Hide(text string) string { return s.values.Replace(text) }

// HideIn returns a copy of an object's content without the values, and without any
// of its own if it is a Secret.
func (s Secrets) HideIn(content map[string]any) map[string]any { return s.hideAfter(content, nil) }

// hideAfter is HideIn for the new side of a diff, which must show that a hidden value changes.
func (s Secrets) hideAfter(after, before map[string]any) map[string]any {
	return s.hideBeside(after, before, func(text, was string, hide func(string) string) string {
		if was != "" && was != text && hide(was) == hide(text) {
			return strings.ReplaceAll(hide(text), secret.Hidden, secret.Changed)
		}
		return hide(text)
	})
}

// hideBefore is HideIn for the old side. Where the new text has a value that the old one
// lacks, the old one may have that value's predecessor, which is no longer known.
func (s Secrets) hideBefore(before, after map[string]any) map[string]any {
	return s.hideBeside(before, after, func(text, next string, hide func(string) string) string {
		if strings.Count(hide(text), secret.Hidden) < strings.Count(hide(next), secret.Hidden) {
			return secret.Hidden
		}
		return hide(text)
	})
}

func (s Secrets) hideBeside(content, other map[string]any, show func(text, other string, hide func(string) string) string) map[string]any {
	shown := mapTexts(content, other, func(text, other string) string { return show(text, other, s.Hide) }).(map[string]any)
	if secret.Is(&unstructured.Unstructured{Object: content}) && content["data"] != nil {
		shown["data"] = mapTexts(content["data"], other["data"], func(text, other string) string {
			return show(text, other, func(string) string { return secret.Hidden })
		})
	}
	shown["apiVersion"], shown["kind"] = content["apiVersion"], content["kind"]
	return shown
}

// mapTexts copies v with each text changed, given the one at the same place in other.
func mapTexts(v, other any, change func(text, other string) string) any {
	switch v := v.(type) {
	case map[string]any:
		others, _ := other.(map[string]any)
		copied := make(map[string]any, len(v))
		for name, field := range v {
			copied[name] = mapTexts(field, others[name], change)
		}
		return copied
	case []any:
		others, _ := other.([]any)
		copied := make([]any, len(v))
		copy(copied, others)
		for i, item := range v {
			copied[i] = mapTexts(item, copied[i], change)
		}
		return copied
	case string:
		text, _ := other.(string)
		return change(v, text)
	}
	return v
}
