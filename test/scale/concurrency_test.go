package scale

import (
	"path/filepath"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

func BenchmarkBlocking(b *testing.B) {
	const patience = 30 * time.Second
	c, names := newPart(b), numbered("app", 100)
	row := results.row("100 passes of 1 s: all begun, from the process's start")
	ready := func(contender contender) *stage {
		// After a restart nothing is written, so no event gives a plain controller more to do.
		s := newStage(b, c)
		s.converged(contender, names).stop()
		return s
	}
	report := func(contender contender, p *process) {
		defer p.stop()
		for len(p.served()) < len(names) && time.Since(p.began) < patience {
			time.Sleep(100 * time.Millisecond)
		}
		if begun := len(p.served()); begun < len(names) {
			row.set(contender, "%d in %s", begun, brief(time.Since(p.began))).require(b, contender, "≤ 5 s", false)
			return
		}
		took := p.awaitPasses(names).Sub(p.began)
		row.set(contender, "%s", brief(took)).judge(contender, "≤ 5 s", took <= 5*time.Second)
	}
	report(espalier, ready(espalier).start(spec{Contender: espalier, Work: time.Second}))

	// These two only sleep, so they can do it side by side.
	first, second := ready(plainDefault), ready(plainTuned)
	slow := first.start(spec{Contender: plainDefault, Work: time.Second})
	slow.awaitCached(names, func(string, cachedApp) bool { return true })
	report(plainTuned, second.start(spec{Contender: plainTuned, Work: time.Second}))
	report(plainDefault, slow)
}

// BenchmarkPushBack has no plain contender, since a number of workers is fixed.
func BenchmarkPushBack(b *testing.B) {
	const wide, narrow = 100, 4
	s := newStage(b, newPart(b))
	s.converged(espalier, numbered("app", 200)).stop()
	server, kubeconfig := s.cluster.Proxy(b), filepath.Join(b.TempDir(), "kubeconfig")
	harness.Must(s, server.WriteKubeconfig(kubeconfig))
	p := s.start(spec{Contender: espalier, Kubeconfig: kubeconfig, Endless: true, Work: time.Second})
	reach := func(ok func(int) bool) (peak int, took time.Duration) {
		began := time.Now()
		for peak = p.peakOver(time.Second); !ok(peak) && time.Since(began) < time.Minute; {
			peak = p.peakOver(time.Second)
		}
		return peak, time.Since(began)
	}
	before, _ := reach(func(n int) bool { return n >= wide })

	// Each request is refused once, so client-go's retry hides every 429.
	var refused sync.Map
	recovered := server.Intercept(func(r proxy.Request, _ func() int) error {
		if _, retry := refused.LoadAndDelete(r.URL.Path); retry || r.Class != proxy.Counted {
			return nil
		}
		refused.Store(r.URL.Path, true)
		return apierrors.NewTooManyRequests("overloaded", 1)
	})
	during, fell := reach(func(n int) bool { return n <= narrow })
	recovered()
	after, rose := reach(func(n int) bool { return n >= wide })

	results.row("Passes at once under 429s").
		set(espalier, "%d to %d, in %.0f s", before, during, fell.Seconds()).
		require(b, espalier, "falls", before >= wide && during <= narrow)
	results.row("Passes at once after the 429s").
		set(espalier, "%d to %d, in %.0f s", during, after, rose.Seconds()).
		require(b, espalier, "recovers", after >= wide)
}
