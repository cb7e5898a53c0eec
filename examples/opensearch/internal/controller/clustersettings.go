package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// OpenSearch keeps any text under cluster.metadata. These two say which settings are
// ours, and change in the same request as those do.
const (
	markSetting  = "cluster.metadata.espalier.mark"
	namesSetting = "cluster.metadata.espalier.settings"
)

type settings = map[string]string

func (g *graph) declareClusterSettings() {
	e := &g.ClusterSettings
	e.When = func(search *v1alpha1.OpenSearch) (bool, error) { return len(search.Spec.ClusterSettings) > 0, nil }
	// They go or stay with the volumes, and a cluster that is down must not hold up its own deletion.
	e.Retain = func(search *v1alpha1.OpenSearch) bool { return search.DeletionTimestamp != nil }
	e.Poll = 30 * g.options.Poll
	e.ID = func(*dependent.Scope, *v1alpha1.OpenSearch) (string, error) { return "persistent", nil }
	e.Desired = func(_ *dependent.Scope, search *v1alpha1.OpenSearch) (settings, error) {
		return plain(search.Spec.ClusterSettings), nil
	}
	e.Observe = g.observeSettings
	e.Create = func(s *dependent.Scope, search *v1alpha1.OpenSearch, thing dependent.Thing, desired settings) error {
		return g.replaceSettings(s, search, thing, desired, nil)
	}
	e.Update = g.replaceSettings
	e.Delete = func(s *dependent.Scope, search *v1alpha1.OpenSearch, thing dependent.Thing) error {
		actual, err := g.observeSettings(s, search, thing)
		if actual == nil {
			return err
		}
		return g.replaceSettings(s, search, dependent.Thing{}, nil, actual.Value)
	}
}

func (g *graph) observeSettings(s *dependent.Scope, search *v1alpha1.OpenSearch, _ dependent.Thing) (*dependent.Observed[settings], error) {
	api, err := g.connect(s, search)
	if err != nil {
		return nil, err
	}
	if _, err := api.Health(s.Context()); err != nil { // a cluster that is starting shows no settings
		return nil, dependent.Wait("%v", err)
	}
	all, err := api.Settings(s.Context())
	if err != nil {
		return nil, dependent.Wait("%v", err)
	}
	if all[markSetting] == "" {
		return nil, nil
	}
	ours := settings{}
	for name := range strings.FieldsSeq(all[namesSetting]) {
		ours[name] = all[name]
	}
	return &dependent.Observed[settings]{Value: ours, Mark: all[markSetting]}, nil
}

// replaceSettings changes all at once, since some settings are valid only together. It leaves out only
// those that an earlier version has taken and this one does not know, which can be neither set nor reset.
func (g *graph) replaceSettings(s *dependent.Scope, search *v1alpha1.OpenSearch, thing dependent.Thing, desired, actual settings) error {
	api, err := g.connect(s, search)
	if err != nil {
		return err
	}
	change := settings{markSetting: thing.Mark, namesSetting: strings.Join(slices.Sorted(maps.Keys(desired)), " ")}
	for name := range actual {
		change[name] = ""
	}
	maps.Copy(change, desired)
	var unknown error
	for {
		err := api.Set(s.Context(), change)
		name := admin.UnknownSetting(err)
		_, taken := actual[name]
		if _, sent := change[name]; !taken || !sent {
			return cmp.Or(err, unknown)
		}
		if delete(change, name); desired[name] != "" {
			unknown = cmp.Or(unknown, err)
		}
	}
}

func plain(values map[string]v1alpha1.SettingValue) settings {
	texts := settings{}
	for name, value := range values {
		texts[name] = string(value)
	}
	return texts
}
