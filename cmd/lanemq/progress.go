package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

const (
	redrawInterval = 250 * time.Millisecond
	// slowAnswer is how long a wait for the broker goes unmentioned.
	slowAnswer = time.Second
	clearLine  = "\r\x1b[K"
)

// progress keeps one line of a terminal up to date. Elsewhere it writes nothing.
type progress struct {
	count        atomic.Int64
	waitingSince atomic.Pointer[time.Time]

	verb, addrs string
	done        chan struct{}
	drawing     sync.WaitGroup
}

func startProgress(screen io.Writer, verb, addrs string) *progress {
	p := &progress{verb: verb, addrs: addrs, done: make(chan struct{})}
	if terminal, ok := screen.(*os.File); ok && isTerminal(terminal) && os.Getenv("TERM") != "dumb" {
		p.drawing.Go(func() { p.draw(terminal) })
	}
	return p
}

// waitForBroker notes a wait, until the function that it returns is called.
func (p *progress) waitForBroker() (answered func()) {
	p.waitingSince.Store(new(time.Now()))
	return func() { p.waitingSince.Store(nil) }
}

// stop erases the line.
func (p *progress) stop() {
	close(p.done)
	p.drawing.Wait()
}

func (p *progress) draw(terminal *os.File) {
	ticker := time.NewTicker(redrawInterval)
	defer ticker.Stop()
	for start := time.Now(); ; {
		select {
		case <-p.done:
			fmt.Fprint(terminal, clearLine)
			return
		case now := <-ticker.C:
			text := p.text(start, now)
			// A line that wraps could not be erased.
			if width, _, err := term.GetSize(int(terminal.Fd())); err == nil && width > 0 {
				text = text[:min(len(text), width-1)]
			}
			fmt.Fprint(terminal, clearLine+text)
		}
	}
}

func (p *progress) text(start, now time.Time) string {
	count := p.count.Load()
	text := messages(count) + " " + p.verb
	if since := p.waitingSince.Load(); since != nil && now.Sub(*since) >= slowAnswer {
		return fmt.Sprintf("%s; waiting for the broker at %s (%v)", text, p.addrs, now.Sub(*since).Truncate(time.Second))
	}
	return fmt.Sprintf("%s, %.0f a second", text, float64(count)/now.Sub(start).Seconds())
}

// isTerminal takes a standard stream, in either direction.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// mayReachScreen tells whether what is written to w might show on the
// terminal, directly or through another program.
func mayReachScreen(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok || isTerminal(file) {
		return true
	}
	info, err := file.Stat()
	return err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}
