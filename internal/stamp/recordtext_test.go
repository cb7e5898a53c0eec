package stamp

import (
	"encoding/json"
	"testing"
)

var usualRecord = Record{
	Workflow: "app", Dependent: "Pools[hot]/Config", Object: "ConfigMap shop/web",
	Primary: Primary{Group: "example.com", Kind: "App", Namespace: "shop", Name: "web", UID: "5f0c9d3e-8a41-4d6b-9c57-0e1f2a3b4c5d"},
}

func TestRecordsAreWrittenAndReadAsJSONDoes(t *testing.T) {
	read := func(text string) {
		t.Helper()
		var want Record
		wantErr := json.Unmarshal([]byte(text), &want)
		if got, err := parseRecord(text); got != want || (err == nil) != (wantErr == nil) {
			t.Fatalf("%s is read as %+v and %v, want %+v and %v", text, got, err, want, wantErr)
		}
	}
	values := []string{"", "é", "\u2028", `","kind":"`}
	for c := range 256 {
		values = append(values, string([]byte{'a', byte(c)}))
	}
	for field := range recordLayout {
		for i, value := range values {
			r := usualRecord
			*r.fields()[field], r.Retain = value, i%2 == 0
			want, _ := json.Marshal(r)
			if got := r.text(); got != string(want) {
				t.Fatalf("wrote %s, want %s", got, want)
			}
			read(string(want))
		}
	}
	text := usualRecord.text()
	if _, is := parseUsualRecord(text); !is {
		t.Errorf("%s is not read the quick way", text)
	}
	for i := range len(text) + 1 {
		read(text[:i])
		for _, extra := range []string{" ", `"`, `\`, "\n", "\xff", `,"later":1`} {
			read(text[:i] + extra + text[i:])
		}
	}
}

func BenchmarkRecord(b *testing.B) {
	b.Run("usual", func(b *testing.B) {
		for b.Loop() {
			_, _ = parseRecord(usualRecord.text())
		}
	})
	b.Run("encoding/json", func(b *testing.B) {
		for b.Loop() {
			text, _ := json.Marshal(usualRecord)
			_ = json.Unmarshal(text, &Record{})
		}
	})
}
