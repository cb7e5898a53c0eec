package chart

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Recover finds the generated values in the live objects of a release that helm installed, so that a render
// with them changes no password, certificate or checksum. If one cannot be kept, the error names it.
// Give it the input that Render will get.
//
// A field is generated if it differs between two renders with different values. Where those values can be
// seen in it, the live field has the real ones in the same places.
func (c *Chart) Recover(ctx context.Context, in Input, live []*unstructured.Unstructured) (Generated, error) {
	j, err := c.newJob(in)
	if err != nil {
		return nil, err
	}
	j.recovering = true
	r := &recovery{
		job: j, live: map[string]map[string]string{}, samples: store{},
		varying: map[string]bool{}, times: map[string]bool{}, shown: map[part]bool{}, found: map[part]finding{},
	}
	fresh := *j
	fresh.in.Upgrade, fresh.unseen = false, map[string]bool{}
	for _, object := range live {
		r.live[j.idOf(object)], fresh.unseen[j.idOf(object)] = fieldsOf(object), true
	}
	// First as for a new release: a call that lookup spares now is made once its Secret is lost.
	for _, view := range []*job{&fresh, j} {
		if err := r.search(ctx, view); err != nil {
			return nil, err
		}
	}
	recovered, err := r.recovered()
	if err != nil {
		return nil, err
	}
	e, out, err := j.settle(ctx, recovered)
	if err != nil {
		return nil, err
	}
	for _, key := range e.store.keys() {
		if _, ok := recovered[key]; !ok {
			if err := r.checkNew(ctx, key, recovered, e, out); err != nil {
				return nil, err
			}
		}
	}
	r.pinChecksums(e, out)
	return e.store.encode(e.used)
}

type recovery struct {
	*job
	live    map[string]map[string]string // the fields of each object
	samples store                        // a value of each call
	varying map[string]bool              // fields that depend on a generated value
	times   map[string]bool              // those among them that are variables of a container, and hold a time
	shown   map[part]bool                // in some field
	found   map[part]finding
}

type finding struct {
	text, field string
	exact       bool // its case is known
}

// A difference is a field that two renders disagree on.
type difference struct {
	object        Object
	path          string
	first, second string
}

// differences pairs the objects by their place, since a name may be generated too.
func differences(first, second *Output) (found []difference) {
	others := map[string][]Object{}
	for _, object := range second.all() {
		others[object.File] = append(others[object.File], object)
	}
	for _, object := range first.all() {
		if len(others[object.File]) == 0 {
			continue
		}
		fields, otherFields := fieldsOf(object.Unstructured), fieldsOf(others[object.File][0].Unstructured)
		others[object.File] = others[object.File][1:]
		for _, path := range slices.Sorted(maps.Keys(fields)) {
			if fields[path] != otherFields[path] {
				found = append(found, difference{object, path, fields[path], otherFields[path]})
			}
		}
	}
	return found
}

// vary renders with the kept values, and with others in place of the rest of those.
func (j job) vary(ctx context.Context, kept, those store) (*execution, *Output, error) {
	// Every part of a date differs. A recovered certificate must not fall due by that.
	j.avoid, j.in.Now = those, j.in.Now.AddDate(-1, -1, -1).Add(-time.Hour-time.Minute-time.Second)
	return j.settle(ctx, kept)
}

func (r *recovery) search(ctx context.Context, view *job) error {
	first, firstOut, err := view.settle(ctx, store{})
	if err != nil || len(first.store) == 0 {
		return err
	}
	second, secondOut, err := view.vary(ctx, store{}, first.store)
	if err != nil {
		return err
	}
	maps.Copy(r.samples, first.store)
	markers, differing := markersOf(first.store, second.store), differences(firstOut, secondOut)
	ids := map[Object]string{}
	for _, d := range differing {
		if d.path == "metadata.name" {
			ids[d.object] = r.liveID(d, markers)
		}
	}
	for _, d := range differing {
		id, renamed := ids[d.object]
		if !renamed {
			id = r.idOf(d.object.Unstructured)
		}
		r.varying[id+" "+d.path] = true
		for m := range extract(markers, d.first, d.second, d.first) {
			r.shown[m.part] = true
		}
		for m, text := range extract(markers, d.first, d.second, r.live[id][d.path]) {
			if err := r.note(m, text, id+" "+d.path); err != nil {
				return err
			}
		}
	}
	return nil
}

// liveID finds the live object whose name has a generated part.
func (r *recovery) liveID(name difference, markers []marker) string {
	prefix := strings.TrimSuffix(r.idOf(name.object.Unstructured), name.first)
	id := prefix + name.first
	for m, text := range match(markers, id, prefix+name.second, slices.Collect(maps.Keys(r.live))) {
		id = prefix + strings.Replace(id[len(prefix):], m.first, text, 1)
	}
	return id
}

func (r *recovery) note(m marker, text, field string) error {
	switch m.form {
	case inBase64:
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil // the value stays unknown, and checkNew refuses
		}
		text = string(data)
	case decoded:
		text = inBase64.of(text)
	}
	if !utf8.ValidString(text) {
		return nil
	}
	found := finding{text, field, m.form < lowerCase}
	earlier, known := r.found[m.part]
	if known && (!strings.EqualFold(earlier.text, text) || earlier.exact && found.exact && earlier.text != text) {
		return fmt.Errorf("the generated value %s cannot be kept: it differs between %s and %s", m.key, earlier.field, field)
	}
	if !earlier.exact {
		r.found[m.part] = found
	}
	return nil
}

// recovered makes entries of the findings.
func (r *recovery) recovered() (store, error) {
	s := store{}
	for _, key := range r.samples.keys() {
		sample := r.samples[key]
		v := entry{Call: sample.Call, Function: sample.Function}
		first, hasFirst := r.found[part{key, 0}]
		second, hasSecond := r.found[part{key, 1}]
		switch {
		case !hasFirst && !hasSecond:
			continue
		case generators[v.Function] == certificate:
			if hasFirst != r.shown[part{key, 0}] || hasSecond != r.shown[part{key, 1}] {
				return nil, fmt.Errorf("the generated value %s cannot be kept: only a part of it is live, in %s", key, first.field+second.field)
			}
			v.Value, v.RenewAt = encode(keyPair{first.text, second.text}), renewalOfRecovered(first.text, r.in.Now)
		case v.Function == "randInt":
			number, err := strconv.Atoi(first.text)
			if err != nil {
				continue
			}
			v.Value = encode(number)
		default:
			v.Value = encode(first.text)
		}
		s[key] = v
	}
	return s, nil
}

// checkNew refuses a value that was not recovered, if it would change a live field that cannot be pinned.
func (r *recovery) checkNew(ctx context.Context, key string, recovered store, e *execution, out *Output) error {
	kept := maps.Clone(e.store)
	delete(kept, key)
	for other, v := range kept {
		if _, ok := recovered[other]; ok {
			v.Arguments = "" // so that another CA or key does not have it made again
			kept[other] = v
		}
	}
	_, varied, err := r.vary(ctx, kept, e.store)
	if err != nil {
		return err
	}
	for _, d := range differences(out, varied) {
		id := r.idOf(d.object.Unstructured)
		live, exists := r.live[id][d.path]
		switch {
		case d.path == "metadata.name" && !exists && r.hasUnclaimed(d.object, out):
			return fmt.Errorf("the generated value %s cannot be kept: it is in the name of a %s from %s, in a form that cannot be read back",
				key, d.object.GetKind(), d.object.File)
		case !exists || live == d.first:
		case isMetadata(d.path):
			r.varying[id+" "+d.path] = true
		case e.store[key].Function == "now" && strings.Contains(d.path, ".env["):
			r.varying[id+" "+d.path], r.times[id+" "+d.path] = true, true
		default:
			return fmt.Errorf("the generated value %s cannot be kept: %s has it in a form that cannot be read back; set it in the values", key, id+" "+d.path)
		}
	}
	return nil
}

// hasUnclaimed says whether the release has an object of that kind which the render lacks.
func (r *recovery) hasUnclaimed(like Object, out *Output) bool {
	unclaimed := maps.Clone(r.live)
	for _, object := range out.all() {
		delete(unclaimed, r.idOf(object.Unstructured))
	}
	kind := strings.TrimSuffix(r.idOf(like.Unstructured), like.GetName())
	return slices.ContainsFunc(slices.Collect(maps.Keys(unclaimed)), func(id string) bool { return strings.HasPrefix(id, kind) })
}
