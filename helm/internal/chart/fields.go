package chart

import (
	"encoding/base64"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// idOf names an object within a release. An object without a namespace is taken to be in the release's.
func (j *job) idOf(object *unstructured.Unstructured) string {
	kind, name := object.GroupVersionKind().GroupKind().String(), object.GetName()
	if namespace := object.GetNamespace(); namespace != "" && namespace != j.in.Namespace {
		name = namespace + "/" + name
	}
	return kind + " " + name
}

// fieldsOf returns the scalars of an object as text, by their paths. A Secret's are decoded, and all under data.
func fieldsOf(object *unstructured.Unstructured) map[string]string {
	fields, secret := map[string]string{}, isSecret(object)
	for key, value := range object.Object {
		data, _ := value.(map[string]any)
		if !secret || key != "data" && key != "stringData" {
			walk(key, value, func(path, text string) string { fields[path] = text; return text })
			continue
		}
		for name, value := range data {
			text, _ := value.(string)
			if key == "stringData" {
				fields["data."+name] = text
			} else if _, overridden := fields["data."+name]; !overridden {
				decoded, _ := base64.StdEncoding.DecodeString(text)
				fields["data."+name] = string(decoded)
			}
		}
	}
	return fields
}

func isSecret(object *unstructured.Unstructured) bool {
	return object.GetKind() == "Secret" && object.GetAPIVersion() == "v1"
}

// walk visits each scalar, and replaces a string in a map with what visit returns. An item of a list is known by its name.
func walk(path string, value any, visit func(path, text string) string) {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			if text, ok := item.(string); !ok {
				walk(path+"."+key, item, visit)
			} else if replaced := visit(path+"."+key, text); replaced != text { // live objects are shared
				v[key] = replaced
			}
		}
	case []any:
		taken := map[string]bool{}
		for i, item := range v {
			fields, _ := item.(map[string]any)
			name, _ := fields["name"].(string)
			if name == "" || taken[name] {
				name = strconv.Itoa(i)
			}
			taken[name] = true
			walk(path+"["+name+"]", item, visit)
		}
	case nil:
	default:
		visit(path, fmt.Sprint(v))
	}
}
