package faults_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
)

func TestFault85WordsStayWholeAndPasswordsHidden(t *testing.T) {
	t.Parallel()
	const words = "brokerctl failed on port 15672 of my-broker"
	for password, quoted := range map[string]string{
		"s3cr3t/x": "-ps3cr3t/xyz", "swordfish": "-pswordfish2", "4711": "pin047110", "qzj": "-pqzj", "zq": "password zq",
	} {
		t.Run(quoted, func(t *testing.T) {
			f := newFixture(t)
			text := words + " with " + quoted
			g := &struct {
				Binding workload.Object[*corev1.Secret]
				Script  workload.Object[*corev1.ConfigMap] `dependsOn:"Binding"`
				Check   dependent.Value[*App, bool]        `dependsOn:"Binding"`
			}{}
			g.Binding.Desired = func(_ *dependent.Scope, a *App) (*corev1.Secret, error) {
				return &corev1.Secret{ObjectMeta: named(a, "binding"), StringData: map[string]string{"type": "broker", "port": "5672", "password": password}}, nil
			}
			g.Script.Desired = func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
				return &corev1.ConfigMap{ObjectMeta: named(a, "script"), Data: map[string]string{"run": text + " for " + a.Spec.Version}}, nil
			}
			g.Check.Compute = func(*dependent.Scope, *App) (bool, error) { return false, errors.New(text) }
			w := f.buildStruct(g)
			f.run(w)
			f.Create(f.app)

			shown := map[string]string{"status": f.awaitUnready("Check: ").Message, "the Event": f.awaitEvents("Failed")[0].Note, "the log": f.Errors()[0]}
			explanation, err := w.Explain(t.Context(), f.Client, f.app)
			f.Must(err)
			f.app.Spec.Version = "2"
			plan, err := w.Plan(t.Context(), f.Client, f.app)
			f.Must(err)
			shown["explain"], shown["the plan"], shown["the diff"] = fmt.Sprintf("%+v", explanation), plan.Message(), plan.Of("Script").Changes[0].Diff
			for where, text := range shown {
				_, rest, whole := strings.Cut(text, words+" with ")
				if rest = rest[:min(len(rest), 20)]; !whole || strings.Contains(rest, password) || !strings.Contains(rest, "[hidden]") {
					t.Errorf("%s has: %s", where, text)
				}
			}
		})
	}
}
