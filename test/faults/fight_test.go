package faults_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/workflow/schedule"
)

func TestFault11FightBacksOffAndWarnsOnce(t *testing.T) {
	t.Parallel()
	patch := func(patch string) func(*fixture, *corev1.ConfigMap) error {
		return func(f *fixture, c *corev1.ConfigMap) error { return f.Patch(c, patch) }
	}
	for name, test := range map[string]struct {
		revert  func(*fixture, *corev1.ConfigMap) error
		warning []string
	}{
		"a field is reverted": {patch(`{"data":{"version":"theirs"}}`), []string{"a-config", "data.version", "other"}},
		"a field is removed":  {patch(`{"data":{"version":null}}`), []string{"a-config", "data"}},
		"the object is deleted": {
			func(f *fixture, c *corev1.ConfigMap) error { return f.Client.Delete(f.T.Context(), c) },
			[]string{"a-config", "deleted"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.backoff = schedule.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}
			f.converge(&single{versioned("config")})
			f.Proxy.Reset()

			changes, err := f.Client.Watch(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(f.Namespace))
			f.Must(err)
			stop := f.inBackground(func(ctx context.Context) {
				defer context.AfterFunc(ctx, changes.Stop)()
				for change := range changes.ResultChan() {
					if c, is := change.Object.(*corev1.ConfigMap); is && change.Type != watch.Deleted && c.Data["version"] == "1" {
						f.check(test.revert(f, c))
					}
				}
			})
			const rounds = 7
			f.await("the fight goes on", func(context.Context) error {
				if n := len(f.Proxy.Requests().Writes().For("configmaps")); n < rounds {
					return fmt.Errorf("%d repairs so far", n)
				}
				return nil
			})
			f.awaitUnready(test.warning...)
			stop()

			repairs := f.Proxy.Requests().Writes().For("configmaps")
			for i, least := range []time.Duration{250 * time.Millisecond, 500 * time.Millisecond, time.Second} {
				if gap := repairs[i+4].Time.Sub(repairs[i+3].Time); gap < least*8/10 {
					t.Errorf("repair %d came after %v; want about %v or more", i+5, gap, least)
				}
			}
			warnings := f.awaitEvents("Contested")
			if w := warnings[0]; len(warnings) != 1 || w.Series != nil || w.Type != corev1.EventTypeWarning || !containsAll(w.Note, test.warning...) {
				t.Errorf("want one warning with %q, got %+v", test.warning, warnings)
			}

			f.awaitVersion("a-config", "1")
			f.awaitReady()
		})
	}
}
