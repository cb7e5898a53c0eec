package objects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/secret"
)

// maxReads bounds what one run of a dependent watches by Read.
const maxReads = 1000

// reads is what a dependent has read of kinds that it has not declared. Those of the run
// before stay watched too, or each run would close their watches only to open them again.
type reads struct {
	now, before map[read]bool
	secrets     map[read][]client.Object // what the reads of Secrets gave, for Hide
}

type read struct {
	gvk schema.GroupVersionKind
	key client.ObjectKey // with no name for a list
}

func (r *reads) appendSecrets(to []client.Object) []client.Object {
	for _, found := range r.secrets {
		to = append(to, found...)
	}
	return to
}

func (u *undeclared) secretsRead() (secrets []client.Object) {
	if u != nil {
		for _, r := range u.reads {
			secrets = r.appendSecrets(secrets)
		}
	}
	return secrets
}

// Read returns objects of any kind, whose events wake the dependent from now on. first is true of the first call in its turn.
func (p *Pass) Read(ctx context.Context, dependent string, first bool, gvk schema.GroupVersionKind, key client.ObjectKey) ([]client.Object, error) {
	if first {
		p.rotateReads(dependent)
	}
	store := p.late.get(lateKey{gvk: gvk})
	err := store.Sync(ctx, p.primary.Owner.Primary)
	if errors.Is(err, cluster.ErrNotServed) {
		return nil, nil
	} else if err != nil {
		return nil, waitIfUnavailable(err)
	}
	if !store.Namespaced() {
		key.Namespace = ""
	} else if key.Namespace == "" && key.Name != "" {
		if key.Namespace = p.primary.Owner.Primary.Namespace; key.Namespace == "" {
			return nil, fmt.Errorf("it reads %s %s with no namespace, and the primary has none to give it", gvk.Kind, key.Name)
		}
	}
	targets, count := p.noteRead(dependent, read{gvk, key})
	if count > maxReads {
		return nil, errors.New("it reads too many objects one by one; list them")
	}
	found, err := store.Select(ctx, cluster.Slot{Primary: p.primary.Owner.Primary.Key(), Dependent: dependent}, targets...)
	if err != nil && !errors.Is(err, cluster.ErrNotServed) {
		p.withUndeclared(func(u *undeclared) { delete(u.reads[dependent].now, read{gvk, key}) }) // or it would fail the others too
		return nil, waitIfUnavailable(err)
	}
	found = slices.DeleteFunc(slices.Clone(found), func(obj client.Object) bool {
		return key.Namespace != "" && key.Namespace != obj.GetNamespace() || key.Name != "" && key.Name != obj.GetName()
	})
	if gvk.GroupKind() == secret.Kind {
		p.noteIndexed(found...)
		p.keepSecrets(dependent, read{gvk, key}, found)
	}
	slices.SortFunc(found, kinds.CompareObjects)
	return slices.CompactFunc(found, func(a, b client.Object) bool { return kinds.CompareObjects(a, b) == 0 }), nil
}

// keepSecrets notes what one read has found, and forgets the reads that are no longer made.
func (p *Pass) keepSecrets(dependent string, last read, found []client.Object) {
	p.withUndeclared(func(u *undeclared) {
		r := u.reads[dependent]
		r.secrets = put(r.secrets, last, slices.Clone(found))
		maps.DeleteFunc(r.secrets, func(one read, _ []client.Object) bool { return !r.now[one] && !r.before[one] })
	})
}

// noteRead returns the targets to select, and counts the reads of the run. A store follows only the
// targets of the last Select, so those are all the reads of the kind. Without watches, the new one will do.
func (p *Pass) noteRead(dependent string, next read) (targets []cluster.Target, count int) {
	p.withUndeclared(func(u *undeclared) {
		if u.reads[dependent] == nil {
			u.reads = put(u.reads, dependent, &reads{now: map[read]bool{}})
		}
		r := u.reads[dependent]
		r.now[next] = true
		all := map[read]bool{next: true}
		if p.Cluster.Mode() == cluster.Watched {
			maps.Copy(all, r.now)
			maps.Copy(all, r.before)
		}
		for one := range all {
			if one.gvk == next.gvk {
				targets = append(targets, cluster.Target{Namespace: one.key.Namespace, Name: one.key.Name, Selector: selectorFor(one.key)})
			}
		}
		count = len(r.now)
	})
	return targets, count
}

func selectorFor(key client.ObjectKey) labels.Selector {
	if key.Name != "" {
		return nil
	}
	return labels.Everything()
}

// rotateReads begins a run's reads, and stops following the kinds that the last one did not read.
func (p *Pass) rotateReads(dependent string) {
	var last reads
	p.withUndeclared(func(u *undeclared) {
		if r := u.reads[dependent]; r != nil {
			last = *r
		}
		u.reads = put(u.reads, dependent, &reads{now: map[read]bool{}, before: last.now, secrets: last.secrets})
	})
	unread := kindsOf(last.before)
	maps.DeleteFunc(unread, func(gvk schema.GroupVersionKind, _ bool) bool { return kindsOf(last.now)[gvk] })
	for gvk := range unread {
		p.late.get(lateKey{gvk: gvk}).Follow(cluster.Slot{Primary: p.primary.Owner.Primary.Key(), Dependent: dependent})
	}
}

func kindsOf(reads map[read]bool) map[schema.GroupVersionKind]bool {
	gvks := map[schema.GroupVersionKind]bool{}
	for r := range reads {
		gvks[r.gvk] = true
	}
	return gvks
}

// Unread ends what Read began.
func (p *Pass) Unread(dependent string) {
	p.mu.Lock()
	reading := p.memory.undeclared != nil && p.memory.undeclared.reads[dependent] != nil
	p.mu.Unlock()
	if reading {
		p.rotateReads(dependent)
		p.rotateReads(dependent) // twice, since the reads of the run before are watched too
		p.withUndeclared(func(u *undeclared) {
			p.secrets = u.reads[dependent].appendSecrets(p.secrets)
			delete(u.reads, dependent)
		})
	}
}

// KindsRead lists the kinds that any dependent's last run has given to Read.
func (p *Pass) KindsRead() (gvks []schema.GroupVersionKind) {
	p.withUndeclared(func(u *undeclared) {
		for _, r := range u.reads {
			gvks = slices.AppendSeq(gvks, maps.Keys(kindsOf(r.now)))
		}
	})
	return gvks
}
