package pass

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// askedEvents is what the author's functions have asked for in one pass.
type askedEvents struct {
	sync.Mutex
	list []askedEvent
}

type askedEvent struct {
	report.Event
	node int
}

// Event asks for an Event on the primary.
func (s *Scope) Event(eventType, reason, note string) {
	if eventType != corev1.EventTypeNormal && eventType != corev1.EventTypeWarning {
		s.Interrupt(report.Terminal("its Event has the type %q, and must have Normal or Warning", eventType))
	}
	if reason == "" || len(reason) > report.MaxEventReasonBytes {
		s.Interrupt(report.Terminal("the reason of its Event has %d bytes, and must have 1 to %d", len(reason), report.MaxEventReasonBytes))
	}
	defer s.Lock()() // an abandoned function must not speak for a pass that has moved on
	if asked := &s.Pass.asked; !s.Peeking() {
		asked.Lock()
		defer asked.Unlock()
		asked.list = append(asked.list, askedEvent{report.Event{Dependent: s.Name, Type: eventType, Reason: reason, Note: note}, s.Node()})
	}
}

// sendEvents leaves out what a node said in its last run too, unless it has changed something now.
// Nothing is known of the last run before a restart, so a first pass that writes nothing says nothing.
func (p *Pass) sendEvents(first bool) {
	m := p.memory
	ran := func(_ uint64, name string) bool {
		node, known := p.Engine.Named(name)
		if name == p.Engine.At(p.Engine.Hook()).Name && !known {
			node, known = p.Engine.Hook(), true
		}
		return !known || p.Engine.Outcome(node).Ran
	}
	if p.asked.list == nil {
		maps.DeleteFunc(m.said, ran)
		return
	}
	changed := p.changed()
	quiet := first && !changed && p.Primary.Latest() == p.Primary.First()
	now := map[uint64]string{}
	for _, e := range p.asked.list {
		hash := content.HashTexts(0, e.Dependent, e.Type, e.Reason, e.Note)
		_, twice := now[hash]
		_, before := m.said[hash]
		acted := len(p.Engine.Outcome(e.node).Changes) > 0 || changed && e.node == p.Engine.Hook()
		if now[hash] = e.Dependent; !quiet && !twice && (acted || !before) {
			e.Reason, e.Note = report.Clip(p.Objects.Hide(e.Reason), report.MaxEventReasonBytes), p.Objects.Hide(e.Note)
			p.runner.Announcer.Send(p.Primary.Latest(), e.Event)
			p.Sent = append(p.Sent, e.Event)
		}
	}
	maps.DeleteFunc(m.said, ran)
	maps.Copy(now, m.said)
	m.said = now
}
