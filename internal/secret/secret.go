// Package secret keeps the values of Secrets out of text.
package secret

import (
	"cmp"
	"encoding/base64"
	"regexp"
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

// Value is one entry of a Secret, as plain text.
type Value struct{ Key, Text string }

// Values returns the values of the Secrets among objects.
func Values[T client.Object](objects ...T) (values []Value) {
	for _, obj := range objects {
		if !Is(obj) {
			continue
		}
		fields, _ := content.Object(obj) // any Secret can be
		for _, field := range []string{"data", "stringData"} {
			entries, _ := fields[field].(map[string]any)
			for key, entry := range entries {
				text, _ := entry.(string)
				if decoded, err := base64.StdEncoding.DecodeString(text); field == "data" && err == nil {
					text = string(decoded)
				}
				values = append(values, Value{key, text})
			}
		}
	}
	return values
}

// No value shows by its looks that it is no password. Only its key can, and one that says neither counts as a secret's.
var (
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	setting   = regexp.MustCompile(`(^|[-_.])(pg|db|ssl)?(type|kind|provider|driver|engine|protocol|scheme|mode|ssl|tls|enabled|version|` +
		`host|hostname|vhost|port|region|zone|bucket|namespace|env|environment|database|schema|name|user|username)$`)
	credential = regexp.MustCompile(`pass|pw|secret|token|key|pin|cred|auth`)
	password   = regexp.MustCompile(`(pass|password|passwd|passphrase|passcode|pw|pwd|pin|secret|token|key)$`)
	plainName  = regexp.MustCompile(`^\s*[\w.-]+\s*$`) // a URL or a file may hold a password, whatever its key
)

// reach says where a value is hidden.
func (v Value) reach() reach {
	key, length := strings.ToLower(wordStart.ReplaceAllString(v.Key, "$1-$2")), len(strings.TrimSpace(v.Text))
	switch {
	case length >= shortest && setting.MatchString(key) && !credential.MatchString(key) && plainName.MatchString(v.Text):
		return asName
	case length >= shortest, length == shortest-1 && password.MatchString(key):
		return anywhere
	case password.MatchString(key):
		return asWord // hiding "a" inside every word would give it away
	}
	return nowhere
}

// Hider hides values as they are, quoted, in base64 and escaped for a URL. It passes over
// very short ones, unless their keys name a password.
func Hider(values []Value) *Replacer {
	r := &Replacer{}
	r.Add(values)
	return r
}

// HideAll is for a message about the Secret itself, so it hides very short values too.
func HideAll(message string, values []Value) string {
	r := &Replacer{}
	for _, v := range values {
		r.add(v.Text, cmp.Or(v.reach(), asWord))
	}
	return r.Replace(message)
}
