package chart

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A store is Generated, decoded.
type store map[string]entry

// An entry is one generated value. Later releases must be able to read it, and to find it by its key.
type entry struct {
	Call     string          `json:"call"`
	Function string          `json:"function,omitempty"` // empty for a pinned field
	Value    json.RawMessage `json:"value"`
	// Arguments is a hash, salted with the value. It is empty if the value was recovered and not yet used.
	Arguments string    `json:"arguments,omitempty"`
	RenewAt   time.Time `json:"renewAt,omitzero"`
	// Fields are where the value last showed.
	Fields []string `json:"fields,omitempty"`
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func encode(v any) json.RawMessage {
	data, err := json.Marshal(v)
	if err != nil { // an argument of any type, such as a NaN
		data, _ = json.Marshal(fmt.Sprint(v))
	}
	return data
}

func (v entry) hashOf(arguments any) string {
	return hash(string(v.Value) + string(encode(arguments)))[:32]
}

// texts returns the value as a template prints it: Cert and Key for a certificate, and otherwise one text.
func (v entry) texts() []string {
	var text string
	var pair keyPair
	switch {
	case json.Unmarshal(v.Value, &text) == nil:
		return []string{text}
	case json.Unmarshal(v.Value, &pair) == nil:
		return []string{pair.Cert, pair.Key}
	}
	return []string{string(v.Value)}
}

var notInKey = regexp.MustCompile(`[^\w.-]+`)

// keyOf makes the key of a Secret from a call, so that a person can find it.
func keyOf(call string) string {
	readable := strings.Trim(notInKey.ReplaceAllString(strings.ReplaceAll(call, "templates/", ""), "_"), "._")
	return readable[:min(len(readable), 200)] + "." + hash(call)[:10]
}

func (s store) keys() []string { return slices.Sorted(maps.Keys(s)) }

func decodeStore(generated Generated) (store, error) {
	s := store{}
	for _, key := range slices.Sorted(maps.Keys(generated)) {
		var v entry
		if json.Unmarshal(generated[key], &v) != nil || v.Call == "" || v.Value == nil {
			return nil, errDamaged(key)
		}
		s[key] = v
	}
	return s, nil
}

func errDamaged(key string) error {
	return fmt.Errorf("the generated value %s is damaged; restore it, or remove that key to have a new value made", key)
}

// encode keeps the values that are not in use, for a part that is switched on again, unless they do not fit.
func (s store) encode(used map[string]bool) (Generated, error) {
	generated := Generated{}
	for key, v := range s {
		generated[key] = encode(v)
	}
	if !generated.fits() {
		maps.DeleteFunc(generated, func(key string, _ []byte) bool { return !used[key] && s[key].Fields == nil })
	}
	if !generated.fits() {
		maps.DeleteFunc(generated, func(key string, _ []byte) bool { return !used[key] })
	}
	if !generated.fits() {
		return nil, errGenerated
	}
	return generated, nil
}

func (g Generated) fits() bool {
	size := 0
	for key, value := range g {
		size += len(key) + len(value)
	}
	return size <= maxGeneratedBytes && len(g) <= maxGeneratedValues
}
