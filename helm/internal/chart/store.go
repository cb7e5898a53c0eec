package chart

import (
	"bytes"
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
	Value    json.RawMessage `json:"value,omitempty"`
	// Arguments is a hash. It is empty if the value was recovered and not yet used.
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

// setArguments salts the hash, since an argument may be a password.
func (v *entry) setArguments(arguments any) {
	salt := hash(string(v.Value))[:8]
	v.Arguments = salt + ":" + hash(salt + string(encode(arguments)))[:32]
}

func (v entry) hasArguments(arguments any) bool {
	salt, sum, _ := strings.Cut(v.Arguments, ":")
	return sum == hash(salt + string(encode(arguments)))[:32]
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

// isSecret says that the value is neither a time nor a pinned field.
func (v entry) isSecret() bool { return v.Function != "" && generators[v.Function] != clock }

// indexKey holds the entries. A secret value has a key of its own, with its plain text, so that a person can
// read, set or remove it, and so that it can be recognised and hidden in a diff.
const indexKey = "generated.json"

var valueKey = regexp.MustCompile(`\.[0-9a-f]{10}(\.crt|\.key)?$`)

func decodeStore(generated Generated) (store, error) {
	s := store{}
	index, indexed := generated[indexKey]
	if !indexed && !slices.ContainsFunc(slices.Collect(maps.Keys(generated)), valueKey.MatchString) {
		return s, nil
	}
	if json.Unmarshal(index, &s) != nil || s == nil {
		return nil, fmt.Errorf("the key %s of the generated values is missing or damaged; restore it, or remove them all to have new ones made", indexKey)
	}
	for key, v := range s {
		if !v.isSecret() {
			continue
		}
		text, exists := generated[key]
		switch {
		case generators[v.Function] == certificate:
			cert, hasCert := generated[key+".crt"]
			private, hasKey := generated[key+".key"]
			v.Value, exists = encode(keyPair{string(cert), string(private)}), hasCert && hasKey
		case v.Function == "randInt":
			v.Value = bytes.TrimSpace(text)
		default:
			v.Value = encode(string(text))
		}
		if s[key] = v; !exists {
			delete(s, key)
		}
	}
	return s, nil
}

// encode keeps the values that are not in use, for a part that is switched on again, unless they do not fit.
func (s store) encode(used map[string]bool) (Generated, error) {
	for _, keep := range []func(key string) bool{
		func(string) bool { return true },
		func(key string) bool { return used[key] || s[key].Fields != nil },
		func(key string) bool { return used[key] },
	} {
		generated, index, size := Generated{}, store{}, 0
		for key, v := range s {
			if !keep(key) {
				continue
			}
			if texts := v.texts(); generators[v.Function] == certificate {
				generated[key+".crt"], generated[key+".key"], v.Value = []byte(texts[0]), []byte(texts[1]), nil
			} else if v.isSecret() {
				generated[key], v.Value = []byte(texts[0]), nil
			}
			index[key] = v
		}
		if len(index) > 0 {
			generated[indexKey] = encode(index)
		}
		for key, value := range generated {
			size += len(key) + len(value)
		}
		if size <= maxGeneratedBytes && len(index) <= maxGeneratedValues {
			return generated, nil
		}
	}
	return nil, errGenerated
}
