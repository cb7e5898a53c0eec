//go:build opensearch

package test

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/espalier/espalier/examples/opensearch/scripted"
)

// formSecured forms a cluster whose pods are ready once their port is open.
func formSecured(t *testing.T, replicas string) *world {
	return start(t, "dataNodes: {replicas: "+replicas+"}, "+secured).secure()
}

const secured = "security: {credentialsSecret: both, certificateSecret: both}"

// secure gives a cluster its Secret, and waits for it.
func (w *world) secure() *world {
	certificate, key, err := cert.GenerateSelfSignedCertKey("logs-http."+w.Namespace+".svc", nil, nil)
	w.Must(err)
	w.Create(&corev1.Secret{
		ObjectMeta: w.Meta("both"),
		Data:       map[string][]byte{"ca.crt": certificate, "tls.crt": certificate, "tls.key": key},
		StringData: map[string]string{"username": "keeper", "password": "open sesame", "internal_users.yml": "keeper: {}"},
	})
	w.awaitReady()
	w.watchMembers()
	return w
}

func TestAVersionThatOnlyOpensItsPortIsReverted(t *testing.T) {
	t.Parallel()
	for replicas, broken := range map[string]string{"3": "data-1", "1": "data-0"} {
		t.Run(replicas, func(t *testing.T) {
			t.Parallel()
			w := formSecured(t, replicas)
			w.script.Play(scripted.Script{Outside: "3.5.0"})
			w.edit("version: 3.5.0")
			w.wantGone(broken)
			w.awaitProbe("logs-"+broken, "3.5.0")
			w.awaitHeldUp("UpgradeReady", "")
			if w.awaitCondition("Ready", metav1.ConditionFalse, ""); w.search.Status.Progress != "0/"+replicas {
				t.Errorf("the progress is %s", w.search.Status.Progress)
			}

			w.edit("version: 2.19.1")
			w.awaitReady()
			w.wantGone(broken, broken)
		})
	}
}

func TestANodeThatOnlyOpensItsPortIsNotReady(t *testing.T) {
	t.Parallel()
	w := formSecured(t, "3")
	w.script.Play(scripted.Script{Outside: "logs-data-3"})
	w.edit("dataNodes: {replicas: 4}")
	w.awaitProbe("logs-data-3", "2.19.1")
	if w.awaitCondition("Ready", metav1.ConditionFalse, "logs-data-3 has not joined"); w.search.Status.Progress != "3/4" {
		t.Errorf("the progress is %s", w.search.Status.Progress)
	}
	w.script.Play(scripted.Script{})
	w.wantIntact(4, "2.19.1")
}

func TestNodesThatOnlyOpenTheirPortsAreReplacedInTheEnd(t *testing.T) {
	t.Parallel()
	w := formSecured(t, "3")
	w.script.Play(scripted.Script{Outside: "3.5.0"})
	w.edit("version: 3.5.0, dataNodes: {replicas: 5}")
	w.awaitProbe("logs-data-3", "3.5.0")
	w.awaitProbe("logs-data-4", "3.5.0")
	w.edit("version: 2.19.1")
	w.awaitHeldUp("UpgradeReady", "is out")
	w.losePatience()
	w.awaitReady()
}

// awaitProbe waits until a pod of the version is ready.
func (w *world) awaitProbe(name, version string) {
	w.T.Helper()
	w.Await(name+" to pass its probe", func(context.Context) error {
		if !slices.ContainsFunc(w.members(), func(pod corev1.Pod) bool { return pod.Name == name && runs(version)(&pod) && isReady(&pod) }) {
			return errors.New("it has not")
		}
		return nil
	})
}
