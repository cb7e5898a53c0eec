package harness

import (
	"context"
	"fmt"
	"strings"

	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Events lists the Events in the namespace. It works in a test's cleanup too.
func (f *Fixture) Events(options ...client.ListOption) []eventsv1.Event {
	f.T.Helper()
	var events eventsv1.EventList
	f.Must(f.Client.List(context.Background(), &events, append(options, client.InNamespace(f.Namespace))...))
	return events.Items
}

// AwaitEvent waits for an Event about obj, with the reason, and with the text in its note.
func (f *Fixture) AwaitEvent(obj client.Object, reason, text string) {
	f.T.Helper()
	f.Await("the Event "+reason, func(ctx context.Context) error {
		var events eventsv1.EventList // of any namespace, since obj may have none
		if err := f.Client.List(ctx, &events, client.MatchingFields{"regarding.uid": string(obj.GetUID())}); err != nil {
			return err
		}
		var seen []string
		for _, e := range events.Items {
			if e.Reason == reason && strings.Contains(e.Note, text) {
				return nil
			}
			seen = append(seen, e.Reason+": "+e.Note)
		}
		return fmt.Errorf("none says %q: %q", text, seen)
	})
}
