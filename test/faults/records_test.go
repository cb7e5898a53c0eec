package faults_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

var onceSize = flag.Int("once", 20, "the size of each of three CreateOnce sets with long names")

func longPrefix(set string) string { return set + strings.Repeat(".long", 49) }

func onceSets(names ...string) dependents {
	graph := dependents{}
	for _, name := range names {
		set := numbered(longPrefix(name))
		set.CreateOnce, set.When = true, whenSet("extra")
		graph[name] = &set
	}
	return graph
}

// leaveRoom fills the App's annotations but for so many bytes.
func (f *fixture) leaveRoom(bytes int) {
	f.app.Annotations = map[string]string{"filler": strings.Repeat("x", 256<<10-bytes)}
}

// asReleased reads the names on record as the first release does.
func (f *fixture) asReleased() (created map[string]int) {
	f.T.Helper()
	var state struct {
		Dependents map[string]struct{ Created []string }
	}
	f.Must(json.Unmarshal([]byte(read(f, f.app).Annotations[f.stateKey()]), &state))
	created = map[string]int{}
	for name, entry := range state.Dependents {
		created[name] = len(entry.Created)
	}
	return created
}

// Passes are run by hand, so that a large set has all the time that it needs.
func TestFault83LargeCreateOnceSetsAreReadyAndProtected(t *testing.T) {
	f := newFixture(t)
	w := f.build(onceSets("a", "b", "c"))
	direct, err := client.New(f.Proxy.Config(), client.Options{Scheme: workload.NewScheme()})
	f.Must(err)
	afterRestart := func() (workflow.Result, proxy.Requests) {
		t.Helper()
		f.Proxy.Reset()
		r, err := w.ForClient(direct)
		f.Must(err)
		result, err := r.Run(t.Context(), read(f, f.app))
		f.Must(err)
		return result, f.Proxy.Requests().Where(proxy.Request.IsWrite)
	}
	f.app.Spec.Replicas = int32(*onceSize)
	f.leaveRoom(min(256<<10, 3**onceSize*len(longPrefix("a")))) // too little for the names
	f.Create(f.app)
	if result, _ := afterRestart(); !result.Ready {
		t.Fatalf("the App is not ready: %s", result.Message())
	}
	t.Logf("the state has %d bytes; the first release reads %v", len(read(f, f.app).Annotations[f.stateKey()]), f.asReleased())
	if _, writes := afterRestart(); len(writes) > 0 {
		t.Errorf("a restart wrote %v", writes)
	}

	for _, set := range []string{"a", "b", "c"} {
		f.Delete(f.configMap(longPrefix(set) + "-00007"))
	}
	result, writes := afterRestart()
	if created := writes.Where(isCreation); len(created) > 0 || strings.Count(result.Message(), "it has vanished") != 3 {
		t.Errorf("after three objects were lost, %d were created, and the status is: %s", len(created), result.Message())
	}
}

func TestFault83RecordsShareTheRoomThatIsLeft(t *testing.T) {
	f := newFixture(t)
	f.leaveRoom(40 << 10)
	f.app.Spec.Replicas = 8
	f.install(f.build(onceSets("a", "b", "c")))
	if got := f.asReleased(); got["a"] != 8 || got["b"] != 8 || got["c"] != 8 {
		t.Errorf("of records that fit, the first release reads %v; want 8 names in each", got)
	}

	f.Delete(f.configMap(longPrefix("b") + "-00003"))
	f.setReplicas(60)
	f.await("the others are created", func(ctx context.Context) error {
		return f.Client.Get(ctx, client.ObjectKey{Namespace: f.Namespace, Name: longPrefix("b") + "-00059"}, &corev1.ConfigMap{})
	})
	f.awaitUnready("-00003: it has vanished")
	f.Settle()
	if ready := f.condition("Ready"); strings.Count(ready.Message, "ConfigMap") != 1 || strings.Contains(ready.Message, "primary: ") {
		t.Errorf("want only the lost object in the status, got: %s", ready.Message)
	}
	f.Restart()
	f.Settle()
	f.assertNone("a write after a restart", proxy.Request.IsWrite)

	// A name that has left the set is forgotten, and so is all of a set that is switched off.
	f.setReplicas(3)
	f.awaitReady()
	f.setReplicas(30)
	f.awaitReady()
	f.Settle()
	f.Proxy.Reset()
	f.setValue("extra", "")
	f.awaitReady()
	if edits := f.Proxy.Requests().Where(func(r proxy.Request) bool { return r.IsWrite() && r.Resource == "apps" && !isStatusWrite(r) }); len(edits) > 4 {
		t.Errorf("removing three sets took %d writes of the state; want one for each, and one to end", len(edits))
	}
	f.setValue("extra", "on")
	f.awaitReady()
}

func TestFault83ManyExpiredJobsRunOnceForEachChange(t *testing.T) {
	const jobs = 24
	f := newFixture(t)
	f.leaveRoom(1500)
	awaitExpired := f.countJobs()
	f.run(f.build(dependents{"Jobs": &dependent.Set[*App, *batchv1.Job]{Desired: func(_ *dependent.Scope, a *App) (all []*batchv1.Job, _ error) {
		for i := range jobs {
			all = append(all, f.expiring(fmt.Sprint(strings.Repeat("j", 55), i), a, 0))
			if i > 0 {
				all[i].Spec.Template.Spec.Containers[0].Args = nil
			}
		}
		return all, nil
	}}}))
	f.Create(f.app)
	awaitExpired(jobs)
	f.AssertRestartIsSilent()
	f.setVersion("2")
	awaitExpired(jobs + 1)
}

func TestFault83NamesThatShareAHashAreToldApart(t *testing.T) {
	f := newFixture(t)
	var twins []string
	for i, seen := 0, map[[4]byte]string{}; twins == nil; i++ {
		name := fmt.Sprint("twin-", i)
		sum := sha256.Sum256([]byte(f.Namespace + "/" + name))
		if other := seen[[4]byte(sum[:])]; other != "" {
			twins = []string{other, name}
		}
		seen[[4]byte(sum[:])] = name
	}
	set := numbered(longPrefix("a"))
	others := set.Desired
	set.CreateOnce, set.Desired = true, func(s *dependent.Scope, a *App) ([]*corev1.ConfigMap, error) {
		all, err := others(s, a)
		if all = append(all, f.configMap(twins[0])); a.Spec.Version == "2" {
			all = append(all, f.configMap(twins[1]))
		}
		return all, err
	}
	f.leaveRoom(4 << 10)
	f.app.Spec.Replicas = 5
	f.install(f.build(dependents{"Items": &set}))
	if state := read(f, f.app).Annotations[f.stateKey()]; !strings.Contains(state, "createdHashes") {
		t.Fatalf("the state is not packed: %s", state)
	}
	f.setVersion("2")
	f.awaitReady()
	f.Delete(f.configMap(twins[1]))
	f.awaitUnready(twins[1] + ": it has vanished")
}
