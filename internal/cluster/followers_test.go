package cluster

import (
	"maps"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The index wakes the same slots as a scan of all targets would.
func TestAnEventWakesExactlyItsFollowers(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "b"})
	selectors := rapid.SampledFrom([]string{"", "a=a", "a=b,b=a", "a in (a,b)", "a in (b)", "a!=a", "b", "!b,a==a"})
	rapid.Check(t, func(t *rapid.T) {
		woken := map[Slot]bool{}
		f := newFollowers(func(slot Slot, _ bool) { woken[slot] = true })
		targets := map[Slot]Target{}
		for range rapid.IntRange(1, 20).Draw(t, "follows") {
			slot := Slot{Primary: client.ObjectKey{Name: strconv.Itoa(rapid.IntRange(0, 5).Draw(t, "primary"))}, Dependent: word.Draw(t, "dependent")}
			target := Target{Namespace: word.Draw(t, "namespace"), Name: word.Draw(t, "name")}
			if rapid.Bool().Draw(t, "by selector") {
				selector, err := labels.Parse(selectors.Draw(t, "selector"))
				if err != nil {
					t.Fatal(err)
				}
				target = Target{Namespace: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "in"), Selector: selector}
			}
			targets[slot] = target
			f.set(slot, []Target{target}, nil)
		}

		old := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: word.Draw(t, "its namespace"), Name: word.Draw(t, "its name"), ResourceVersion: "1",
			Labels: rapid.MapOfN(word, word, 0, 2).Draw(t, "old labels"),
		}}
		pod := old.DeepCopy()
		pod.ResourceVersion, pod.Labels = "2", rapid.MapOfN(word, word, 0, 2).Draw(t, "labels")
		f.observe(old, event{obj: pod})

		want := map[Slot]bool{}
		for slot, target := range targets {
			selected := target.Selector != nil && (target.Selector.Matches(labels.Set(old.Labels)) || target.Selector.Matches(labels.Set(pod.Labels)))
			if (target.Namespace == "" || target.Namespace == pod.Namespace) && (target.Name == pod.Name || selected) {
				want[slot] = true
			}
			f.forget(slot.Primary)
		}
		if !maps.Equal(woken, want) {
			t.Fatalf("it woke %v; want %v", woken, want)
		}
		if len(f.byLookupKey)+len(f.byPrimary) > 0 {
			t.Fatalf("forgotten primaries left %v and %v", f.byLookupKey, f.byPrimary)
		}
	})
}
