package matching

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/matcher"
	"github.com/espalier/espalier/test/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the differential test")
	rounds = flag.Int("rounds", 8, "rounds of foreign edits for each object of the differential test")
)

// After random foreign edits, the matcher must agree with the server's dry run of our apply: no
// match if that would change the content, and a match if it would change nothing, not even ownership.
func TestVerdictAgreesWithDryRun(t *testing.T) {
	t.Parallel()
	var objects []*unstructured.Unstructured
	readYAML(t, "testdata/objects.yaml", &objects)
	for i, obj := range objects {
		t.Run(obj.GetKind(), func(t *testing.T) {
			t.Parallel()
			c := shared.Get(t)
			obj.SetNamespace(c.Namespace(t))
			s := &subject{t: t, client: c.Client, template: obj, rand: rand.New(rand.NewPCG(*seed, uint64(i)))}
			s.create()
			verdicts := map[bool]int{}
			for round := 0; round < *rounds || len(verdicts) < 2; round++ {
				if round > *rounds+200 {
					t.Fatalf("the edits never led to both verdicts: %v", verdicts)
				}
				for range 1 + s.rand.IntN(2) {
					s.edit()
				}
				matches := s.judge()
				if verdicts[matches]++; !matches {
					s.repair()
				}
			}
			t.Logf("%d matches, %d mismatches, %d beyond repair", verdicts[true], verdicts[false], s.created-1)
		})
	}
}

type subject struct {
	t        *testing.T
	client   client.Client
	rand     *rand.Rand
	template *unstructured.Unstructured

	created int
	desired *matcher.Desired
	live    *unstructured.Unstructured
	edits   []string // since the last apply
}

func (s *subject) writer() apply.Writer {
	return apply.Writer{Client: s.client, Reader: s.client, Manager: "us", New: func() client.Object { return empty(s.template) }}
}

func (s *subject) create() {
	s.created++
	s.template.SetName(fmt.Sprintf("subject-%d", s.created))
	content, err := matcher.Normalize(s.template, s.template.GroupVersionKind())
	harness.Must(s.t, err)
	s.desired, err = matcher.New(content)
	harness.Must(s.t, err)
	written, err := s.writer().Create(s.t.Context(), s.desired)
	harness.Must(s.t, err)
	s.applied(written)
}

func (s *subject) repair() {
	written, err := s.writer().Update(s.t.Context(), s.desired, s.live, apply.UpdateOptions{})
	if apierrors.IsInvalid(err) {
		// Others' fields can contradict ours, and are not ours to remove.
		s.t.Logf("after %q: %v", s.edits, err)
		s.create()
		return
	}
	harness.Must(s.t, err)
	s.applied(written)
}

func (s *subject) applied(written apply.Written) {
	s.live = written.Object.(*unstructured.Unstructured)
	if !s.judge() {
		s.t.Fatalf("seed %d: no match right after an apply, which followed %q", *seed, s.edits)
	}
	if diff, err := s.desired.Diff(s.live); err != nil || diff != "" {
		s.t.Fatalf("seed %d: a diff right after an apply, which followed %q: %v\n%s", *seed, s.edits, err, diff)
	}
	s.edits = nil
}

func (s *subject) judge() bool {
	verdict, err := s.desired.Compare(s.live, "us", matcher.Record{})
	harness.Must(s.t, err)
	typedVerdict, err := s.desired.Compare(typed(s.live), "us", matcher.Record{})
	harness.Must(s.t, err)
	if diff := cmp.Diff(verdict, typedVerdict); diff != "" {
		s.t.Fatalf("seed %d: after %q, the typed object is judged otherwise: %s", *seed, s.edits, diff)
	}

	dry, err := s.desired.Object(s.live)
	harness.Must(s.t, err)
	for name, value := range s.live.GetAnnotations() {
		if strings.HasPrefix(name, "espalier.dev/") {
			harness.Must(s.t, unstructured.SetNestedField(dry.Object, value, "metadata", "annotations", name))
		}
	}
	err = s.client.Apply(s.t.Context(), client.ApplyConfigurationFromUnstructured(dry), client.FieldOwner("us"), client.ForceOwnership, client.DryRunAll)
	if err != nil && !apierrors.IsInvalid(err) {
		s.t.Fatal(err)
	}
	change := cmp.Diff(contentOf(s.live), contentOf(dry))
	switch {
	case verdict.Matches() && (err != nil || change != ""):
		s.t.Fatalf("seed %d: a match after %q, but an apply would give %v\n%s", *seed, s.edits, err, change)
	case !verdict.Matches() && err == nil && change == "" && ownedByUs(s.live) == ownedByUs(dry):
		s.t.Fatalf("seed %d: %+v after %q, but an apply would change nothing", *seed, verdict, s.edits)
	}
	return verdict.Matches()
}

func contentOf(obj *unstructured.Unstructured) map[string]any {
	obj = obj.DeepCopy()
	obj.SetManagedFields(nil)
	obj.SetGeneration(0)
	return obj.Object
}

func ownedByUs(obj client.Object) string {
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == "us" && entry.Operation == metav1.ManagedFieldsOperationApply {
			return entry.FieldsV1.GetRawString()
		}
	}
	return ""
}

// edit makes one random change that the server accepts, by an update or a forced apply.
func (s *subject) edit() {
	for range 200 {
		obj := s.live.DeepCopy()
		editable := map[string]any{}
		metadata := obj.Object["metadata"].(map[string]any)
		for name, value := range obj.Object {
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, name) {
				editable[name] = value
			}
		}
		editable["metadata"] = map[string]any{"labels": map[string]any{}}
		for _, name := range []string{"labels", "finalizers"} {
			if metadata[name] != nil {
				editable["metadata"].(map[string]any)[name] = metadata[name]
			}
		}
		var places []place
		collect(editable, "", func(any) {}, &places)
		p := places[1+s.rand.IntN(len(places)-1)]
		next := s.mutate(p.value)
		p.set(next)

		edited, _ := editable["metadata"].(map[string]any)
		metadata["labels"], metadata["finalizers"] = edited["labels"], edited["finalizers"]
		editable["apiVersion"], editable["kind"], editable["metadata"] = obj.GetAPIVersion(), obj.GetKind(), metadata
		obj.Object = editable

		// The server accepts this item without its key, and then fails every apply, the dry run included.
		if secrets, _ := editable["secrets"].([]any); slices.ContainsFunc(secrets, lacksName) {
			continue
		}

		manager, verb := client.FieldOwner([]string{"alice", "bob"}[s.rand.IntN(2)]), "update"
		var err error
		if s.rand.IntN(4) == 0 {
			verb = "apply"
			obj.SetManagedFields(nil)
			err = s.client.Apply(s.t.Context(), client.ApplyConfigurationFromUnstructured(obj), manager, client.ForceOwnership)
		} else {
			err = s.client.Update(s.t.Context(), obj, manager)
		}
		if err == nil && obj.GetResourceVersion() != s.live.GetResourceVersion() {
			s.live = obj
			s.edits = append(s.edits, fmt.Sprintf("%s by %s: %s = %v", verb, manager, p.path, next))
			return
		}
	}
	s.t.Fatalf("seed %d: the server accepts no edit", *seed)
}

func lacksName(item any) bool {
	fields, _ := item.(map[string]any)
	return fields["name"] == nil || fields["name"] == ""
}

type place struct {
	path  string
	value any
	set   func(any) // nil removes a field
}

func collect(value any, path string, set func(any), places *[]place) {
	*places = append(*places, place{path, value, set})
	switch v := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			collect(v[name], path+"."+name, func(next any) {
				if v[name] = next; next == nil {
					delete(v, name)
				}
			}, places)
		}
	case []any:
		for i := range v {
			collect(v[i], fmt.Sprintf("%s[%d]", path, i), func(next any) {
				if v[i] = next; next == nil {
					set(slices.Delete(v, i, i+1))
				}
			}, places)
		}
	}
}

func (s *subject) mutate(value any) any {
	word := fmt.Sprintf("w%03d", s.rand.IntN(1000)) // also valid as base64
	switch s.rand.IntN(12) {
	case 0, 1, 2:
		return nil
	case 3:
		return []any{word, map[string]any{word: word}}[s.rand.IntN(2)]
	}
	switch v := runtime.DeepCopyJSONValue(value).(type) {
	case string:
		return []string{word, v + "1", "", "UDP", "TCP"}[s.rand.IntN(5)]
	case int64:
		return v + s.rand.Int64N(5) - 2
	case bool:
		return !v
	case map[string]any:
		v[word] = word
		if s.rand.IntN(2) == 0 {
			v["matchLabels"] = map[string]any{word: word}
		}
		return v
	case []any:
		if len(v) == 0 || s.rand.IntN(2) == 0 {
			s.rand.Shuffle(len(v), func(i, j int) { v[i], v[j] = v[j], v[i] })
			return v
		}
		item := runtime.DeepCopyJSONValue(v[s.rand.IntN(len(v))])
		if fields, ok := item.(map[string]any); !ok {
			item = "example.com/" + word
		} else if s.rand.IntN(4) > 0 { // otherwise an exact twin
			for _, key := range []string{"name", "host", "mountPath", "port", "containerPort"} {
				if _, isText := fields[key].(string); isText {
					fields[key] = word
				} else if fields[key] != nil {
					fields[key] = 1000 + s.rand.Int64N(1000)
				}
			}
		}
		return slices.Insert(v, s.rand.IntN(len(v)+1), item)
	}
	return word
}
