package objects

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/secret"
)

// hider is made when a pass first has something to hide. From then on it is told of each Secret that
// the pass meets, so that no text costs a look at them all.
type hider struct {
	secret.Replacer
	known map[client.Object]bool
}

func (h *hider) add(objects []client.Object) {
	for _, obj := range objects {
		if !h.known[obj] {
			h.known[obj] = true
			h.Add(secret.Values(lean.Whole(obj)))
		}
	}
}

// noteSecrets tells [Pass.Hide] of objects that it would not find by itself. They are all of one kind.
func (p *Pass) noteSecrets(objects ...client.Object) {
	if len(objects) == 0 || !secret.Is(objects[0]) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.secrets = append(p.secrets, objects...)
}

// noteIndexed is noteSecrets for objects that Hide looks up by itself, which it does only on its
// first call. Any that are packed must be Secrets.
func (p *Pass) noteIndexed(objects ...client.Object) {
	if len(objects) == 0 || !lean.IsPacked(objects[0]) && !secret.Is(objects[0]) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hider != nil {
		p.secrets = append(p.secrets, objects...)
	}
}

// Hide takes out of a text the values of every Secret that the primary's dependents own, refer to
// or want. Authors' errors and the API server's both quote values.
func (p *Pass) Hide(text string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hider == nil {
		for _, watched := range p.memory.secrets {
			p.secrets = append(p.secrets, watched...)
		}
		p.secrets = append(p.secrets, p.memory.undeclared.secretsRead()...)
		for part := range p.parts {
			if p.parts[part].kind == secret.Kind {
				p.secrets = p.packed(p.secrets, part)
			}
		}
		p.hider = &hider{known: map[client.Object]bool{}}
	}
	p.hider.add(p.secrets)
	p.secrets = nil
	return p.hider.Replace(text)
}
