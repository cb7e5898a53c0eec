//go:build opensearch

package test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/scripted"
)

func TestAnUpgradeLeavesNoArchivedSetting(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.script.Play(scripted.Script{Removed: "a.old"})
	w.send(http.MethodPut, "/_cluster/settings", `{"persistent": {"a.old": "x"}, "transient": {"a.old": "z"}}`)
	w.edit("version: 3.5.0")
	w.wantIntact(3, "3.5.0")
	w.send(http.MethodPut, "/_cluster/settings", `{"persistent": {"theirs": "can be written"}}`)
}

func TestARemovedSettingInTheSpecHoldsNothingElseUp(t *testing.T) {
	t.Parallel()
	w := form(t, "clusterSettings: {a.old: x, a.one: x, a.two: x}")
	w.script.Play(scripted.Script{Removed: "a.old"})
	w.edit("version: 3.5.0")
	w.awaitCondition("UpgradeReady", metav1.ConditionTrue, "")

	w.edit("clusterSettings: {a.one: z, a.two: null}")
	w.awaitCondition("Ready", metav1.ConditionFalse, "[a.old], not recognized")
	w.Await("the other settings", func(context.Context) error {
		if got := w.script.Record().Settings; got["a.one"] != "z" || got["a.two"] != "" {
			return fmt.Errorf("they are %v", got)
		}
		return nil
	})
	w.edit("clusterSettings: {a.old: null}")
	w.wantIntact(3, "3.5.0")
}

func TestAMistypedSettingChangesNothing(t *testing.T) {
	t.Parallel()
	w := form(t, "version: 3.5.0, dataNodes: {replicas: 1}, clusterSettings: {a.one: x}")
	w.script.Play(scripted.Script{Removed: "a.eno"})
	w.edit("clusterSettings: {a.one: null, a.eno: x}")
	if w.awaitHeldUp("Ready", "[a.eno], not recognized"); w.script.Record().Settings["a.one"] != "x" {
		t.Errorf("the settings are %v", w.script.Record().Settings)
	}
}

func TestARemovedSettingCanLeaveTheSpecLast(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 1}, clusterSettings: {a.old: x}")
	w.script.Play(scripted.Script{Removed: "a.old"})
	w.edit("version: 3.5.0")
	w.awaitCondition("UpgradeReady", metav1.ConditionTrue, "")
	w.edit("clusterSettings: null")
	if w.awaitReady(); len(w.script.Record().Settings) > 0 {
		t.Errorf("the settings are %v", w.script.Record().Settings)
	}
}
