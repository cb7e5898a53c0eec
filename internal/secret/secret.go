// Package secret keeps the values of Secrets out of text.
package secret

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
)

const (
	// Hidden stands in for a value.
	Hidden = "[hidden]"
	// Changed stands in for a new value in a diff.
	Changed = "[hidden, changed]"
	// Hiding a shorter value in any text would garble ordinary words.
	shortest = 4
)

// Kind is that of a Secret.
var Kind = schema.GroupKind{Kind: "Secret"}

// Is reports whether obj is a Secret, typed or not.
func Is(obj client.Object) bool {
	if u, is := obj.(*unstructured.Unstructured); is {
		return u != nil && u.GroupVersionKind().GroupKind() == Kind
	}
	_, is := obj.(*corev1.Secret)
	return is
}

// Values returns the plain values of the Secrets among objects.
func Values[T client.Object](objects ...T) (values []string) {
	for _, obj := range objects {
		if !Is(obj) {
			continue
		}
		fields, _ := content.Object(obj) // any Secret can be
		for _, field := range []string{"data", "stringData"} {
			entries, _ := fields[field].(map[string]any)
			for _, entry := range entries {
				text, _ := entry.(string)
				if decoded, err := base64.StdEncoding.DecodeString(text); field == "data" && err == nil {
					text = string(decoded)
				}
				values = append(values, text)
			}
		}
	}
	return values
}

// Hider hides values as they are, quoted, in base64 and escaped for a URL. It passes over
// very short ones.
func Hider(values []string) *strings.Replacer {
	var spellings []string
	for _, value := range values {
		if len(strings.TrimSpace(value)) >= shortest {
			spellings = append(spellings, spell(value)...)
		}
	}
	// Longest first, so that a value inside another does not leave the rest showing.
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	var pairs []string
	for _, spelling := range slices.Compact(spellings) {
		pairs = append(pairs, spelling, Hidden)
	}
	return strings.NewReplacer(pairs...)
}

func spell(value string) []string {
	text := strings.TrimSpace(value)
	quoted := strconv.Quote(text)
	return []string{base64.StdEncoding.EncodeToString([]byte(value)), text, quoted[1 : len(quoted)-1], url.QueryEscape(text), url.User(text).String()}
}

var word = regexp.MustCompile(`^\w+$`)

// HideAll is for a message about the Secret itself, so it hides very short values too.
func HideAll(message string, values []string) string {
	message = Hider(values).Replace(message)
	for _, value := range slices.Sorted(slices.Values(values)) {
		if length := len(strings.TrimSpace(value)); length == 0 || length >= shortest {
			continue
		}
		for _, spelling := range spell(value) {
			pattern := regexp.QuoteMeta(strings.ToValidUTF8(spelling, "\uFFFD"))
			if word.MatchString(spelling) {
				pattern = `\b` + pattern + `\b` // hiding "a" inside every word would give it away
			}
			message = regexp.MustCompile(pattern).ReplaceAllLiteralString(message, Hidden)
		}
	}
	return message
}
