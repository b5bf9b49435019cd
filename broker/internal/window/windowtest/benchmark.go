//go:build unix

package windowtest

import (
	"encoding/binary"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window"
)

const (
	benchmarkHeld = 5_000_000
	// The journal has 1,000 IDs a millisecond, so a window holds benchmarkHeld.
	benchmarkWindow = benchmarkHeld * time.Microsecond
)

// Benchmark reports the CPU time, of this process and the server together, to
// look a new ID up and add it. It fills one partition with five million IDs,
// goes on in calls of two sizes, and then passes a whole window through with
// expiry. Run it with -benchtime=1x.
func Benchmark(b *testing.B, create func(testing.TB) Subject) {
	l := &load{Subject: create(b), random: rand.NewPCG(1, 2)}
	require.NoError(b, l.Store.Check(b.Context()))
	empty := l.Bytes()
	b.Run("fill", func(b *testing.B) {
		l.run(b, benchmarkHeld, 1024, false)
		b.ReportMetric(float64(l.Bytes()-empty)/float64(l.ids), "B/ID")
	})
	b.Run("held/1024", func(b *testing.B) { l.run(b, benchmarkHeld/10, 1024, false) })
	b.Run("held/256", func(b *testing.B) { l.run(b, benchmarkHeld/10, 256, false) })
	b.Run("expiring", func(b *testing.B) {
		l.run(b, benchmarkHeld, 1024, true)
		b.ReportMetric(float64(l.Bytes()-empty)/benchmarkHeld, "B/ID")
	})
}

type load struct {
	Subject
	random     *rand.PCG
	ids, calls uint64
}

func (l *load) run(b *testing.B, count, each int, expiring bool) {
	ids, entries := make([]window.ID, each), make([]window.Entry, each)
	first := l.ids
	own, server := l.cpu(b)
	for call := range b.N * count / each {
		now := Epoch + int64(l.ids/1000)
		for i := range ids {
			binary.LittleEndian.PutUint64(ids[i][:], l.random.Uint64())
			binary.LittleEndian.PutUint64(ids[i][8:], l.random.Uint64())
			entries[i] = window.Entry{ID: ids[i], Offset: l.ids, Time: now}
			l.ids++
		}
		Expect(b, l.Store, subject, ids, Mark(l.calls), nil)
		Add(b, l.Store, subject, Addition(l.calls, benchmarkWindow, entries))
		l.calls++
		if expiring && (call+1)%(benchmarkHeld/8/each) == 0 {
			require.NoError(b, l.Store.Expire(b.Context(), subject, now-benchmarkWindow.Milliseconds()))
		}
	}
	ownAfter, serverAfter := l.cpu(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(ownAfter-own+serverAfter-server)/float64(l.ids-first), "cpu-ns/ID")
	b.ReportMetric(float64(serverAfter-server)/float64(l.ids-first), "server-ns/ID")
}

func (l *load) cpu(b *testing.B) (own, server time.Duration) {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	if l.ServerCPU != nil {
		server = l.ServerCPU()
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), server
}
