package primary

import (
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

// overwrites tells our own writes of the status from those of others, such as a restore. An event
// can come before the response that shows it to be ours, so the two are compared a moment later.
type overwrites struct {
	written string // the version that our last write made
	changed string // the last version that the watch has shown to change what we write
	wokenAt int64  // in Unix seconds
	woken   uint8  // how often in a row
	writing bool
	timing  bool
}

func (o *overwrites) foreign() bool {
	return o.changed != o.written && !kinds.Newer(o.written, o.changed)
}

// StatusTaken reports whether an update has changed which fields of the status the workflow owns.
// Whoever changes or removes a field takes it from its writer, so this finds those of the hook too.
func (k *Kind) StatusTaken(old, primary client.Object) bool {
	owned := func(primary client.Object) *metav1.FieldsV1 {
		for _, entry := range primary.GetManagedFields() {
			if entry.Manager == k.Managers[0] && entry.Subresource == "status" {
				return entry.FieldsV1
			}
		}
		return nil
	}
	return !reflect.DeepEqual(owned(old), owned(primary))
}

// StatusChanged is told of an event that changes the workflow's part of the status, and wakes the
// primary unless that was our own write. It waits longer each time, in case the other writer answers.
func (k *Kind) StatusChanged(m *Memory, primary client.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o, key := &m.overwrites, client.ObjectKeyFromObject(primary)
	if o.changed = primary.GetResourceVersion(); o.timing || !o.foreign() {
		return
	}
	if time.Since(time.Unix(o.wokenAt, 0)) > time.Minute {
		o.woken = 0
	}
	var timer *time.Timer
	delay := 100 * time.Millisecond << o.woken
	o.timing, timer = true, time.AfterFunc(delay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if o.timing = o.writing; o.timing {
			timer.Reset(delay)
		} else if o.foreign() {
			o.woken, o.wokenAt = min(o.woken+1, 8), time.Now().Unix()
			k.Wake(key)
		}
	})
}

// writeStatus runs a write that leaves its response in next.
func (m *Memory) writeStatus(next client.Object, write func() error) error {
	m.mu.Lock()
	m.overwrites.writing = true
	m.mu.Unlock()
	err := write()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.overwrites.writing = false; err == nil {
		m.overwrites.written = next.GetResourceVersion()
	}
	return err
}
