package objects

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// A shard may cache only the objects that have its label. That label is set at creation and is no part of what
// is compared, so a move is no change. The primary's state names the shard whose label all its objects have.
// Any other shard lists them live, and labels them anew.

const shardPath = `metadata.labels["` + stamp.OwnerShardLabel + `"]`

// FindShard comes before Sync. It reports whether the primary's objects may be outside the cache.
func (p *Pass) FindShard() (arriving bool) {
	p.shard = p.Cluster.Shard()
	state := p.primary.StateHash(p.primary.Latest())
	if state == p.memory.inShard {
		return false
	}
	var stored stamp.Shard
	if err := p.shardEntry().Load(&stored); err == nil && stored.Name == p.shard { // a damaged entry names no shard
		p.memory.inShard = state
	}
	if p.Cluster.Mode() != cluster.Watched {
		p.shard = stored.Name // so that a plan leaves the label as the operator would
	}
	return stored.Name != p.shard
}

func (p *Pass) shardEntry() *primary.Entry {
	return &primary.Entry{Session: p.primary, Name: stamp.ShardEntry}
}

// MoveIn labels the objects that a Sync has listed live.
func (p *Pass) MoveIn() error {
	// From here on their labels are mixed, so even the old shard must list them if the primary goes back.
	if err := p.shardEntry().Save(stamp.Shard{}); err != nil || p.shard == "" {
		return err
	}
	var errs []error
	for part := range p.parts {
		if p.look(&p.views[part], part); len(p.views[part].own) > 0 && p.storeErr(part) == nil {
			errs = append(errs, p.do((*work).labelAll, &Request{Context: p.ctx, Part: part}, &Result{}))
		}
	}
	if err := report.Summarize(errs); err != nil || !p.Complete() {
		return err
	}
	return p.shardEntry().Save(stamp.Shard{Name: p.shard})
}

func (w *work) labelAll() error {
	w.sawAt = 0 // any read in this pass shows that the primary is the shard's
	errs, ended := forAll(w, "moving", slices.Clone(w.own), keyAt, func(w *work, obj *client.Object) error {
		return w.retryOnChange(*obj, func(obj client.Object) error {
			_, err := w.labelForShard(obj)
			return err
		})
	})
	return report.Summarize(append(errs, ended))
}

// labelForShard returns the object with the shard's label.
func (w *work) labelForShard(live client.Object) (client.Object, error) {
	if w.pass.shard == "" || live.GetLabels()[stamp.OwnerShardLabel] == w.pass.shard {
		return live, nil
	}
	if err := w.confirm(); err != nil { // the primary may have moved on, and the object with it
		return nil, err
	}
	return w.edit(live, func(next client.Object) bool {
		stamp.SetLabel(next, stamp.OwnerShardLabel, w.pass.shard)
		return true
	})
}
