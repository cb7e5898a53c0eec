package pass

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/report"
)

// Hook fills in the author's own status fields, on a copy of the primary.
type Hook func(s *Scope, filled client.Object, p *report.Pass) error

// Report tells the world of the pass, through the log, Events and status, if it has anything new to say.
func (p *Pass) Report(hook Hook) error {
	first := p.memory.digest == 0 // also if earlier passes have only waited for a turn or a first list
	err := p.report(hook)
	if p.ctx.Err() == nil {
		p.sendEvents(first && err == nil)
	}
	return err
}

func (p *Pass) report(hook Hook) error {
	m, session, announcer := p.memory, &p.Primary, p.runner.Announcer
	hookNode := p.Engine.Hook()
	digest, ran, news := p.Engine.Digest()
	if p.rollout.standing != "" {
		digest = content.HashTexts(digest, string(p.rollout.standing))
	}
	news = news || ran && (hook != nil || session.Deleting)
	if !news && m.digest == digest && m.shown != "" && m.shown == session.Latest().GetResourceVersion() && p.Engine.SkipHook(hookNode) {
		return nil
	}
	m.shown = ""
	if latest := session.Latest(); (p.Engine.OnlyInLine() || m.digest == 0 && p.Objects.Filling()) &&
		(!session.HasStatus || announcer.Ready(session.Status(latest))["observedGeneration"] == latest.GetGeneration()) {
		return nil // after a restart, status knows more than a dependent that has not had its turn, or its first list
	}

	// An edit or a deletion that the pass learnt of on its way gets a pass of its own.
	over := p.Released || session.Stopped() != nil
	writes, filled := session.HasStatus && !over, session.Latest()
	switch {
	case hook == nil || !p.Engine.Prepared(): // it might overwrite what a takeover has yet to read
	case writes:
		filled = p.runHook(hookNode, hook)
	case session.Outdated() && p.changed():
		p.runHook(hookNode, hook) // for its Events, since no later pass has these changes
	}
	if err := p.ctx.Err(); err != nil {
		return err // the hook has failed only for that
	}
	summary := p.Summary()
	summary.Over = over
	announcer.Announce(log.FromContext(p.ctx), session.Latest(), summary, &m.told, func() report.Status { return session.Status(session.First()) })
	if writes {
		finish := func(status, before report.Status) { announcer.Put(status, before, summary, p.Engine.Clock.Now()) }
		if err := session.WriteStatus(filled, finish); err != nil {
			return fmt.Errorf("writing status: %w", err)
		}
	}
	if p.Released || session.Stopped() == nil {
		m.digest, m.shown = digest, session.Latest().GetResourceVersion()
	}
	return nil
}

// changed reports whether the pass has changed anything but its primary.
func (p *Pass) changed() bool {
	for _, o := range p.Engine.Outcomes() {
		if len(o.Changes) > 0 {
			return true
		}
	}
	return false
}

// runHook returns the primary with the author's status fields filled in.
func (p *Pass) runHook(node int, hook Hook) client.Object {
	p.Primary.Show(p.Primary.Latest())
	defer p.Primary.Hide()
	filled, summary := p.Primary.Latest().DeepCopyObject().(client.Object), p.Summary()
	if p.Engine.RunHook(node, func(r *engine.Run) error {
		s := scopeOf(r)
		return engine.Do(r, "the function", func() error { return hook(s, filled, summary) })
	}) {
		return filled
	}
	return p.Primary.Latest()
}

// EndTrace ends the span of the pass, if it has one. result is empty if the pass was cut short.
func (p *Pass) EndTrace(result report.Result, err error) {
	if p.trace.On() {
		p.trace.End(result, report.Hidden(err, p.Objects.Hide))
	}
}

// Summary returns what there is to say of the pass.
func (p *Pass) Summary() *report.Pass {
	summary := &report.Pass{Generation: p.Primary.View.GetGeneration(), Deleting: p.Primary.Deleting, Paused: p.Engine.Paused()}
	for _, o := range p.Engine.Outcomes() {
		summary.Outcomes = append(summary.Outcomes, o)
	}
	summary.Rollout = p.rollout.standing
	summary.NextPass, _ = p.Engine.NextWake()
	summary.Warnings, summary.Left = p.Engine.Warnings()
	summary.Off = func(name string) bool {
		node, found := p.Engine.Named(name)
		return found && p.Engine.Off(node)
	}
	return summary
}
