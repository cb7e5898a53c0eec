package soak_test

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
)

// accounts are the user's ServiceAccounts, which all Apps patch. Each App adds an annotation
// under its name, and overwrites a label under its name that was there before.
var accounts = []string{"a", "b"}

func note(_ *dependent.Scope, a *App) (patches []runtime.ApplyConfiguration, _ error) {
	for _, account := range a.Spec.Values["note"] {
		version := map[string]string{a.Name: a.Spec.Version}
		patches = append(patches, corev1ac.ServiceAccount(string(account), "").WithAnnotations(version).WithLabels(version))
	}
	return patches, nil
}

func (s *soak) createAccounts() {
	for _, name := range accounts {
		account := &corev1.ServiceAccount{ObjectMeta: s.meta(name)}
		account.Annotations, account.Labels = map[string]string{"user": "theirs"}, map[string]string{}
		for _, app := range s.names {
			account.Labels[app] = "theirs"
		}
		harness.Must(s.t, s.c.Client.Create(s.t.Context(), account, client.FieldOwner("other")))
	}
}

// checkAccount says what an account has lost of the user's, or has got of the workflow's marks.
func checkAccount(account *corev1.ServiceAccount) error {
	if account.Annotations["user"] != "theirs" || len(account.Labels) != primaries || len(account.OwnerReferences) > 0 {
		return fmt.Errorf("it has the annotations %v, the labels %v and the owners %v", account.Annotations, account.Labels, account.OwnerReferences)
	}
	return nil
}

func noteID(account, app string) string { return "note of " + app + " on account " + account }

// notes describes the annotations that Apps have put on the accounts.
func (s *soak) notes() world {
	w := world{}
	for _, name := range accounts {
		account := &corev1.ServiceAccount{ObjectMeta: s.meta(name)}
		harness.Must(s.t, s.c.Client.Get(s.t.Context(), client.ObjectKeyFromObject(account), account))
		for key, version := range account.Annotations {
			if strings.HasPrefix(key, s.namespace) {
				w[noteID(name, key)] = version
			}
		}
	}
	return w
}

func (s *soak) removeNote(app, account string) string {
	return s.patch(&corev1.ServiceAccount{ObjectMeta: s.meta(account)}, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, app), "note removed")
}
