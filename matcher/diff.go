package matcher

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/secret"
)

// Diff shows people what an apply would change: "-" is live and "+" is desired. It covers the
// fields that we set or would drop, and hides a Secret's values. A nil live shows a creation.
// The text is not stable, and decides nothing.
//
// Deprecated: It is exported only for Espalier's own use. Workflow.Plan gives the API server's diff.
func (d *Desired) Diff(live client.Object) (string, error) {
	if live == nil {
		return d.diff("", nil, d.content), nil
	}
	var appliers []string
	for _, entry := range live.GetManagedFields() {
		if isApplyOf(entry, entry.Manager) && Owns(live, entry.Manager, "metadata", "annotations", DigestAnnotation) {
			if verdict, err := d.Compare(live, entry.Manager, Record{}); err != nil || verdict.Matches() {
				return "", err
			}
			appliers = append(appliers, entry.Manager)
		}
	}
	// Someone who applied a copy shares the digest and our fields, so none of them would be dropped.
	var manager string
	if len(appliers) == 1 {
		manager = appliers[0]
	}
	before, err := content.Object(live)
	if err != nil {
		return "", err
	}
	merged, err := d.mergedInto(live, manager)
	if err != nil {
		return "", err
	}
	after := asMap(merged.content())
	after["apiVersion"], after["kind"] = before["apiVersion"], before["kind"] // a typed object may lack them
	return d.diff("", before, after), nil
}

var quantityPath = regexp.MustCompile(`\.(requests|limits|hard)(\.[\w-]+|\["[^"]*"])$`)

// diff returns a line for each old and each new value at or below path.
func (d *Desired) diff(path string, before, after any) (text string) {
	fields := map[string]any{}
	maps.Copy(fields, asMap(before))
	maps.Copy(fields, asMap(after))
	old, next := asList(before), asList(after)
	switch {
	case reflect.DeepEqual(before, after), asMap(after) == nil && same(after, before):
	case quantityPath.MatchString(path) && alike(after, before):
	case len(fields) > 0 && (before == nil || after == nil || asMap(before) != nil && asMap(after) != nil):
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			text += d.diff(path+fieldText(name), asMap(before)[name], asMap(after)[name])
		}
	case old != nil && len(old) == len(next):
		for i := range old {
			text += d.diff(fmt.Sprintf("%s[%d]", path, i), old[i], next[i])
		}
	case len(old) > 0 && len(next) > 0:
		text = d.diffItems("-", path, old, next) + d.diffItems("+", path, next, old)
	case before == nil:
		text = d.diffLine("+", path, after, secret.Hidden)
	default:
		text = d.diffLine("-", path, before, secret.Hidden) + d.diffLine("+", path, after, secret.Changed)
	}
	return text
}

// diffItems shows the items of a list that others lacks.
func (d *Desired) diffItems(sign, path string, items, others []any) (text string) {
	others = slices.Clone(others)
	for i, item := range items {
		if j := slices.IndexFunc(others, func(other any) bool { return reflect.DeepEqual(item, other) }); j >= 0 {
			others = slices.Delete(others, j, j+1)
		} else {
			text += d.diffLine(sign, fmt.Sprintf("%s[%d]", path, i), item, secret.Hidden)
		}
	}
	return text
}

// diffLine shows a value, or hidden in place of a Secret's.
func (d *Desired) diffLine(sign, path string, value any, hidden string) string {
	if value == nil {
		return ""
	}
	text, _ := json.Marshal(value) // it is JSON content
	if d.secret && (strings.HasPrefix(path, ".data") || strings.Contains(path, corev1.LastAppliedConfigAnnotation)) {
		text = []byte(hidden)
	}
	return fmt.Sprintf("%s %s: %s\n", sign, strings.TrimPrefix(path, "."), text)
}
