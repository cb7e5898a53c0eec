package objects

import (
	"sync"
	"time"
)

// requestLimit bounds the requests that the sets and items of one pass have under way. Pushback halves
// it, and it then grows by one for each time that it has been used in full. The zero value is ready.
type requestLimit struct {
	mu      sync.Mutex
	free    *sync.Cond
	most    int // the highest limit
	now     int // the present one
	running int
	answers int // since it last moved
}

func (l *requestLimit) take(most int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.free == nil {
		l.free, l.most, l.now = sync.NewCond(&l.mu), most, most
	}
	for l.running >= l.now {
		l.free.Wait()
	}
	l.running++
}

func (l *requestLimit) giveBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	if l.answers++; l.answers >= l.now && l.now < l.most {
		l.now, l.answers = l.now+1, 0
		l.free.Signal()
	}
	l.free.Signal()
}

// PushedBack implements pushback.Listener.
func (l *requestLimit) PushedBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.now, l.answers = max(l.now/2, 1), -l.running // those under way were sent too early to say anything
}

// ServerIsBusy implements pushback.Listener. It ignores slow answers, which a webhook can cause on an idle server.
func (l *requestLimit) ServerIsBusy(time.Duration) {}
