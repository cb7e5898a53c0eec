package matcher

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v4/value"
)

func parseFields(text string) (owned, error) {
	return parseEntry(metav1.ManagedFieldsEntry{FieldsV1: metav1.NewFieldsV1(text)})
}

// size counts the places that are owned.
func (o owned) size() (n int) {
	if o.self {
		n = 1
	}
	for _, m := range o.below {
		n += m.size()
	}
	return n
}

func randomPath(random *rand.Rand) (path fieldpath.Path) {
	words := []string{"a", "b", "", ".", "f:a", `"`, `\`, `\"`, "<&>", "é\n", "😀", "{}", "a.b/c"}
	for range 1 + random.IntN(3) {
		switch word := words[random.IntN(len(words))]; random.IntN(5) {
		case 0:
			path = append(path, fieldpath.PathElement{Key: fieldpath.KeyByFields("name", word, "port", random.IntN(2))})
		case 1:
			path = append(path, fieldpath.PathElement{Value: new(value.NewValueInterface(word))})
		default:
			path = append(path, fieldpath.PathElement{FieldName: &word})
		}
	}
	return path
}

func TestFieldsAreReadAsTheServerWritesThem(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		all, both := fieldpath.NewSet(), owned{}
		for range 2 {
			set := fieldpath.NewSet()
			for range random.IntN(30) {
				set.Insert(randomPath(random))
			}
			text, err := set.ToJSON()
			if err != nil {
				t.Fatal(err)
			}
			if indented := new(bytes.Buffer); seed%2 == 0 && json.Indent(indented, text, "", "\t") == nil {
				text = indented.Bytes()
			}
			o, err := parseFields(string(text))
			if err != nil || o.size() != set.Size() {
				t.Fatalf("seed %d: read %d places of %d, and %v, in %s", seed, o.size(), set.Size(), err, text)
			}
			all, both = all.Union(set), both.union(o)
		}
		if both.size() != all.Size() {
			t.Fatalf("seed %d: the union has %d places, want %d", seed, both.size(), all.Size())
		}
		all.Iterate(func(path fieldpath.Path) {
			o := both
			for _, e := range path {
				o = o.at(e)
			}
			if !o.self {
				t.Fatalf("seed %d: %s is not owned", seed, path)
			}
		})
	}
}

func TestMalformedFieldsAreRefused(t *testing.T) {
	const whole = `{"f:a":{".":{},"k:{\"name\":\"b\"}":{}},"x:of a later version":{}}`
	if o, err := parseFields(whole); err != nil || o.size() != 2 {
		t.Fatalf("read %d places and %v, want 2", o.size(), err)
	}
	malformed := []string{`[]`, `{"f:a":1}`, `{"f:a"{}}`, `{"f:a":{}"f:b":{}}`, `{"k:{":{}}`, `{"f:\x":{}}`}
	for end := 1; end < len(whole); end++ {
		malformed = append(malformed, whole[:end])
	}
	for _, text := range malformed {
		if _, err := parseFields(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

// There are more texts than places to keep them, and some are too long to keep.
func TestSectionsAreNotMistakenForEachOther(t *testing.T) {
	for i := range 6 * len(recentSections{}) {
		n := i / 2 % (2 * len(recentSections{}))
		name := strings.Repeat(`}"\{`, n*n/32) + strconv.Itoa(n)
		key, _ := json.Marshal("f:" + name)
		o, err := parseFields(`{"f:data":{` + string(key) + `:{}},"f:type":{}}`)
		if err != nil || o.size() != 2 || !o.field("data", name).self || !o.field("type").self {
			t.Fatalf("text %d: read %d places and %v", n, o.size(), err)
		}
	}
}

func BenchmarkFieldsV1(b *testing.B) {
	const text = `{"f:metadata":{"f:annotations":{"f:espalier.dev/digest":{}},"f:labels":{"f:app":{}}},
"f:spec":{"f:replicas":{},"f:selector":{},"f:template":{"f:metadata":{"f:labels":{"f:app":{}}},"f:spec":{
"f:containers":{"k:{\"name\":\"main\"}":{".":{},"f:image":{},"f:name":{},
"f:readinessProbe":{"f:tcpSocket":{"f:port":{}}},"f:resources":{"f:requests":{"f:memory":{}}},
"f:ports":{"k:{\"containerPort\":9200,\"protocol\":\"TCP\"}":{".":{},"f:containerPort":{},"f:name":{}}}}}}}}}`
	entry := metav1.ManagedFieldsEntry{FieldsV1: metav1.NewFieldsV1(text)}
	run := func(name string, read func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("parseEntry", func() error { _, err := parseEntry(entry); return err })
	run("not read before", func() error { _, err := parseSection(text); return err })
	run("fieldpath.Set", func() error { return new(fieldpath.Set).FromJSON(strings.NewReader(text)) })
}
