package postgres

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// maxNewRisks is how many more partitions may come to be at risk before a
// transaction waits for the standby after all, so that they can be forgotten.
const maxNewRisks = 1 << 14

var errMayBeLost = errors.New("the PostgreSQL server has changed, and may lack the partition's last eventual writes")

// risks is the partitions that have had eventual writes, and on which server.
//
// A failover can take those writes away and leave the epoch as it was. The
// primary need not see an error, because any other call may be the one that
// finds the old server dead. It would go on to append after a hole, to delete
// batches for a checkpoint that is gone, or to call a missing batch corrupt.
//
// A server keeps what it has committed for as long as it runs. So such a
// partition is served only by the one that took its writes, until a claim. That
// is checked for the very connection that will run the statement, and costs the
// database nothing, where a counter in the partition's row would leave a dead
// row with each write.
type risks struct {
	mu         sync.Mutex
	partitions map[uint64]risk
	serial     uint64 // of the latest eventual transaction
	kept       int    // how many partitions the last settle left
}

type risk struct {
	server pgpool.Server
	serial uint64
}

// plan returns the serial for settle, and whether the writes may skip the standby.
func (r *risks) plan(writes []store.Write) (serial uint64, eventual bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.serial, !r.crowded() && store.AllEventual(writes)
}

func (r *risks) crowded() bool { return len(r.partitions) >= r.kept+maxNewRisks }

func (r *risks) mayLack(server pgpool.Server, partition uint64) bool {
	at, ok := r.partitions[partition]
	return ok && at.server != server
}

// checkRead fails if the server may lack some of a partition's writes.
func (r *risks) checkRead(server pgpool.Server, partition uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mayLack(server, partition) {
		return errMayBeLost
	}
	return nil
}

// fence gives an epoch that no row has to each write that might follow a hole.
func (r *risks) fence(server pgpool.Server, writes []store.Write) []store.Write {
	r.mu.Lock()
	defer r.mu.Unlock()
	unsafe := func(w store.Write) bool { return r.mayLack(server, w.Partition) }
	if !slices.ContainsFunc(writes, unsafe) {
		return writes
	}
	writes = slices.Clone(writes)
	for i := range writes {
		if unsafe(writes[i]) {
			writes[i].Epoch = 0
		}
	}
	return writes
}

// add follows an eventual transaction.
func (r *risks) add(server pgpool.Server, writes []store.Write, fenced []bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serial++
	for i := range writes {
		if !fenced[i] {
			r.partitions[writes[i].Partition] = risk{server, r.serial}
		}
	}
}

// settle follows a transaction that waited for the standby, which therefore has
// all that the server had committed at the plan.
func (r *risks) settle(server pgpool.Server, serial uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.crowded() {
		maps.DeleteFunc(r.partitions, func(_ uint64, at risk) bool { return at.server == server && at.serial <= serial })
		r.kept = len(r.partitions)
	}
}

// forget follows a claim, whose caller reads the partition afresh.
func (r *risks) forget(partition uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.partitions, partition)
}
