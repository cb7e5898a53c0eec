package objects

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/secret"
)

// Open returns the store of a part, or why its kind cannot be used now.
func (p *Pass) Open(part int, optional func() (bool, error), result *Result) (cluster.Store, error) {
	return p.stores[p.parts[part].store], unavailable(p.storeErr(part), optional, result)
}

// Select returns objects that a part only watches. Their events wake its node from now on.
func (p *Pass) Select(ctx context.Context, part int, optional func() (bool, error), result *Result, targets ...cluster.Target) ([]client.Object, error) {
	objects, err := p.stores[p.parts[part].store].Select(ctx, p.slot(part), targets...)
	if err == nil {
		p.noteWatched(part, objects)
	}
	return objects, unavailable(err, optional, result)
}

// noteWatched keeps the Secrets that a part has seen, for Hide. Those that it saw before stay hidden for the rest of the pass.
func (p *Pass) noteWatched(part int, objects []client.Object) {
	if p.parts[part].kind != secret.Kind {
		return
	}
	defer p.noteIndexed(objects...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.secrets = append(p.secrets, p.memory.secrets[part]...)
	p.memory.secrets = put(p.memory.secrets, part, objects)
}

// Unwatch ends what Select began.
func (p *Pass) Unwatch(part int) {
	p.stores[p.parts[part].store].Follow(p.slot(part))
	p.noteWatched(part, nil)
}
