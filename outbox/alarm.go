package outbox

import (
	"sync"
)

// alarm tells the relays in this process of new rows.
type alarm struct {
	mu        sync.RWMutex
	listeners map[*listener]struct{}
}

// listener's channels have room for one signal each.
type listener struct {
	// committed means that there are rows, and expected that there may soon be.
	committed, expected chan struct{}
}

func newAlarm() *alarm { return &alarm{listeners: map[*listener]struct{}{}} }

func (a *alarm) listen() *listener {
	l := &listener{committed: make(chan struct{}, 1), expected: make(chan struct{}, 1)}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.listeners[l] = struct{}{}
	return l
}

func (a *alarm) remove(l *listener) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.listeners, l)
}

func (a *alarm) ring()   { a.signal(func(l *listener) chan struct{} { return l.committed }) }
func (a *alarm) expect() { a.signal(func(l *listener) chan struct{} { return l.expected }) }

func (a *alarm) signal(channel func(*listener) chan struct{}) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for l := range a.listeners {
		select {
		case channel(l) <- struct{}{}:
		default:
		}
	}
}
