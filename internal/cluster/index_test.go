package cluster

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	theKey  = client.ObjectKey{Namespace: "ns", Name: "object"}
	theSlot = Slot{Primary: client.ObjectKey{Namespace: "ns", Name: "primary"}, Dependent: "A"}
)

// world is a server with one key, and an informer that lags as it likes.
type world struct {
	*ownedIndex
	live    client.Object
	version int
	pending []event
	wakes   int
}

func newWorld() *world {
	w := &world{}
	w.ownedIndex = newOwnedIndex(func(client.Object) (Slot, bool) { return theSlot, true }, func(Slot, bool) { w.wakes++ })
	return w
}

func (w *world) change(deleted bool) {
	w.version++
	uid := types.UID(strconv.Itoa(w.version))
	if w.live != nil {
		uid = w.live.GetUID()
	}
	w.live = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: theKey.Namespace, Name: theKey.Name, UID: uid, ResourceVersion: strconv.Itoa(w.version),
	}}
	w.pending = append(w.pending, event{obj: w.live, deleted: deleted})
	if deleted {
		w.live = nil
	}
}

func (w *world) deliver(n int) {
	for _, ev := range w.pending[:n] {
		w.observe(ev)
	}
	w.pending = w.pending[n:]
}

func (w *world) seen() client.Object {
	if owned := w.owned(nil, theSlot); len(owned) > 0 {
		return owned[0]
	}
	return nil
}

func versionOf(obj client.Object) int {
	version, _ := strconv.Atoi(obj.GetResourceVersion())
	return version
}

// However events and responses interleave, the index never shows less than a pass has
// written, ends level with the server, and wakes the primary for whatever it has not judged.
func TestIndexAgainstALaggingInformer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		defer w.clear()
		var judged client.Object // what the last pass ended with
		floor := 0               // the index must show nothing older than this
		others := func(t *rapid.T) { w.change(w.live != nil && rapid.Bool().Draw(t, "delete")) }
		deliver := func(t *rapid.T) { w.deliver(rapid.IntRange(0, len(w.pending)).Draw(t, "events")) }
		request := func(t *rapid.T, write func()) {
			w.wakes = 0
			release := w.hold(theKey)
			deliver(t)
			write()
			if judged = w.live; judged != nil {
				floor = versionOf(judged)
			}
			if rapid.Bool().Draw(t, "overtaken") {
				others(t)
			}
			deliver(t)
			w.learn(theKey, judged, theSlot)
			release()
		}
		t.Repeat(map[string]func(*rapid.T){
			"others write": others,
			"deliver":      deliver,
			"we write":     func(t *rapid.T) { request(t, func() { w.change(false) }) },
			"we read":      func(t *rapid.T) { request(t, func() {}) },
			"we delete": func(t *rapid.T) {
				if seen := w.seen(); w.live == nil || seen == nil || !sameVersion(seen, w.live) {
					t.Skip("the preconditions fail")
				}
				request(t, func() { w.change(true); floor = w.version })
			},
			"": func(t *rapid.T) {
				if seen := w.seen(); seen != nil && versionOf(seen) < floor {
					t.Fatalf("the index went back to version %d, from %d", versionOf(seen), floor)
				}
			},
		})

		w.deliver(len(w.pending))
		if seen := w.seen(); seen != w.live {
			t.Fatalf("the index ends with %v, and the server with %v", seen, w.live)
		}
		if judged != w.live && w.wakes == 0 {
			t.Fatalf("nothing woke the primary, which last saw %v, for %v", judged, w.live)
		}
		if e := w.entries[theKey]; e != nil && e.lead != nil || len(w.requests) > 0 {
			t.Fatal("the index is still waiting for the informer")
		}
	})
}

func TestOurOwnWriteWakesNobody(t *testing.T) {
	for _, eventFirst := range []bool{true, false} {
		w := newWorld()
		release := w.hold(theKey)
		if w.change(false); eventFirst {
			w.deliver(1)
		}
		w.learn(theKey, w.live, theSlot)
		release()
		if w.deliver(len(w.pending)); w.wakes != 0 {
			t.Errorf("with the event first: %v, there were %d wake-ups; want none", eventFirst, w.wakes)
		}
	}
}

func TestAWriteThatTheInformerNeverConfirmsIsDoubted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.change(false)
		w.learn(theKey, w.live, theSlot)
		if doubted := w.doubted(theSlot.Primary); doubted != nil {
			t.Errorf("%v is doubted at once", doubted)
		}
		time.Sleep(DoubtAfter)
		synctest.Wait()
		if doubted := w.doubted(theSlot.Primary); len(doubted) != 1 || w.wakes != 1 {
			t.Errorf("%v is doubted, with %d wake-ups; want the object, and one", doubted, w.wakes)
		}
		if w.forget(theSlot.Primary); len(w.entries)+len(w.byPrimary) > 0 {
			t.Error("it outlives its primary")
		}
	})
}

// A narrowed informer reports an object as deleted when it loses its label, which it may since have got back.
func TestALateDeletionDoesNotHideANewerResponse(t *testing.T) {
	w := newWorld()
	defer w.clear()
	w.change(false)
	w.change(false)
	w.pending[1].deleted = true
	w.change(false)
	w.learn(theKey, w.live, theSlot)
	if w.deliver(2); w.seen() != w.live {
		t.Errorf("the index has %v, and the server %v", w.seen(), w.live)
	}
}
