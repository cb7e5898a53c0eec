package rollout_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// series returns each series of the site's workflow, as in "espalier_dependents Pools.Nodes Ready", with its value if it is a gauge.
func (s site) series() map[string]float64 {
	families, err := metrics.Registry.Gather()
	s.Must(err)
	all := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range metric.GetLabel() {
				words = append(words, label.GetValue())
			}
			if i := slices.Index(words, s.Namespace); i > 0 {
				all[strings.Join(slices.Delete(words, i, i+1), " ")] = metric.GetGauge().GetValue()
			}
		}
	}
	return all
}

// awaitGauge waits until exactly these series of a gauge are not zero.
func (s site) awaitGauge(name string, want map[string]float64) {
	s.T.Helper()
	s.Await(fmt.Sprint(name, " is ", want), func(context.Context) error {
		got := map[string]float64{}
		for series, value := range s.series() {
			if labels, is := strings.CutPrefix(series, name+" "); is && value != 0 {
				got[labels] = value
			}
		}
		return differ(want, got)
	})
}

func TestMetricsCountItemsAndNameNone(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) { addMaps(b, &each) })
	s.createPools("db", "key1=1 key2=1 key3=1")
	s.awaitGauge("espalier_dependents", map[string]float64{"Pools Ready": 1, "Pools.Config Ready": 3, "Pools.Nodes Ready": 3})
	s.setPools("key3=2")
	s.awaitGauge("espalier_dependents", map[string]float64{"Pools Ready": 1, "Pools.Config Ready": 1, "Pools.Nodes Ready": 1})
	s.Delete(s.app("db"))
	s.awaitGauge("espalier_dependents", map[string]float64{})
	for series := range s.series() {
		if strings.Contains(series, "key") {
			t.Errorf("%q names an item", series)
		}
	}
}

func TestMetricsShowTheLine(t *testing.T) {
	const gauge = "espalier_rollout_primaries"
	f := newFleet(t, 1, "a", "b", "c", "d").start().stuck()
	f.awaitGauge(gauge, map[string]float64{"HasSlot": 1, "WaitingForSlot": 3})
	f.annotate("b", "espalier.dev/rollout", "hold")
	f.Delete(f.app("c"))
	f.awaitGauge(gauge, map[string]float64{"HasSlot": 1, "OnHold": 1, "WaitingForSlot": 1})
	f.upgrade("2")
	f.await("2 Ready", standings{"b": "1 Ready OnHold", "c": gone})
	f.awaitGauge(gauge, map[string]float64{"OnHold": 1})
	f.Stop()
	f.awaitGauge(gauge, map[string]float64{})
}
