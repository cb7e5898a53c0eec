package matcher

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// foldSecret moves stringData into data, as the server would, and spells data as the server does.
func foldSecret(content map[string]any) error {
	data, err := stringMap(content["data"], "data")
	if err != nil {
		return err
	}
	plain, err := stringMap(content["stringData"], "stringData")
	if err != nil {
		return err
	}
	folded := make(map[string]any, len(data)+len(plain))
	for _, key := range slices.Sorted(maps.Keys(data)) {
		value, err := base64.StdEncoding.DecodeString(data[key].(string))
		if err != nil {
			return fmt.Errorf("data%s is not base64; plain text belongs in stringData", fieldText(key))
		}
		folded[key] = base64.StdEncoding.EncodeToString(value)
	}
	for key, value := range plain {
		folded[key] = base64.StdEncoding.EncodeToString([]byte(value.(string)))
	}
	delete(content, "stringData")
	delete(content, "data")
	if len(folded) > 0 {
		content["data"] = folded
	}
	// kubectl keeps a copy of the whole object there, values included.
	delete(asMap(asMap(content["metadata"])["annotations"]), corev1.LastAppliedConfigAnnotation)
	return nil
}

// slowHash identifies a desired Secret value that admission rewrote, so that the residue stops
// excusing the key when the value changes. It is salted and slow, like a stored password.
func slowHash(value, salt string) (string, error) {
	key, err := pbkdf2.Key(sha256.New, value, []byte("espalier residue "+salt), 50_000, 16)
	return hex.EncodeToString(key), err
}
