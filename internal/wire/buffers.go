package wire

import (
	"math/bits"
	"sync"
)

const (
	// bufferSizes goes up to 2 MiB. Larger buffers are rare, and not kept.
	bufferSizes = 22
	// maxIdleBytes bounds the buffers that wait to be used again.
	maxIdleBytes = 8 << 20
)

// Buffers reuses the memory of frames. Its zero value is ready, and it is safe
// for concurrent use.
//
// gRPC's own pool zeroes a whole megabyte for every frame above 32 KiB. And a
// sync.Pool forgets: a busy client with a small heap collects about as often
// as it sends a frame, and would have the kernel map each one afresh.
type Buffers struct {
	mu        sync.Mutex
	idle      [bufferSizes][]*[]byte // by the logarithm of their capacity
	idleBytes int
}

// Get returns a buffer of the given length, with old contents.
func (b *Buffers) Get(length int) *[]byte {
	size := bits.Len(uint(max(length, 1) - 1))
	if size >= bufferSizes {
		return new(make([]byte, length))
	}
	b.mu.Lock()
	last := len(b.idle[size]) - 1
	if last < 0 {
		b.mu.Unlock()
		return new(make([]byte, length, 1<<size))
	}
	buffer := b.idle[size][last]
	b.idle[size][last], b.idle[size] = nil, b.idle[size][:last]
	b.idleBytes -= cap(*buffer)
	b.mu.Unlock()
	*buffer = (*buffer)[:length]
	return buffer
}

// Put takes back a buffer that nothing refers to any more.
func (b *Buffers) Put(buffer *[]byte) {
	size := bits.Len(uint(cap(*buffer))) - 1
	b.mu.Lock()
	defer b.mu.Unlock()
	if size >= 0 && size < bufferSizes && b.idleBytes+cap(*buffer) <= maxIdleBytes {
		b.idle[size] = append(b.idle[size], buffer)
		b.idleBytes += cap(*buffer)
	}
}
