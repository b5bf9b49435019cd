package httpapi

import (
	"crypto/sha256"
	"errors"
	"sync"

	"github.com/lanemq/lanemq"
)

// maxProducers is how many producers a handler keeps for all callers together,
// beside those that are in use.
const maxProducers = 256

// producers is all that is kept of a caller between its requests.
type producers struct {
	mu   sync.Mutex
	open map[producerKey]*sharedProducer
	uses uint64
}

type producerKey struct {
	token [sha256.Size]byte
	group string
}

// sharedProducer serves many requests, so that their messages share writes.
type sharedProducer struct {
	*lanemq.Producer
	users   int
	lastUse uint64
}

// withProducer runs use with the caller's producer of a producer group, which may be empty.
func (r *request) withProducer(group string, use func(*lanemq.Producer) error) error {
	all := &r.handler.producers
	p, err := all.acquire(producerKey{r.token, group}, r.client)
	if err != nil {
		return err
	}
	defer all.release(p)
	return use(p.Producer)
}

func (ps *producers) acquire(key producerKey, client *lanemq.Client) (*sharedProducer, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.open[key]
	if p == nil {
		made, err := client.NewProducer(lanemq.ProducerConfig{Group: key.group})
		if err != nil {
			return nil, err
		}
		p = &sharedProducer{Producer: made}
		ps.open[key] = p
	}
	ps.uses++
	p.users, p.lastUse = p.users+1, ps.uses
	return p, nil
}

// release closes the producer that has been idle longest, if there are too many.
func (ps *producers) release(used *sharedProducer) {
	ps.mu.Lock()
	used.users--
	var oldest *sharedProducer
	if len(ps.open) > maxProducers {
		var oldestKey producerKey
		for key, p := range ps.open {
			if p.users == 0 && (oldest == nil || p.lastUse < oldest.lastUse) {
				oldest, oldestKey = p, key
			}
		}
		if oldest != nil {
			delete(ps.open, oldestKey)
		}
	}
	ps.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close() // nobody waits for an answer from it
	}
}

// closeIdle closes those that match and are not in use.
func (ps *producers) closeIdle(matches func(producerKey) bool) (err error) {
	var idle []*sharedProducer
	ps.mu.Lock()
	for key, p := range ps.open {
		if p.users == 0 && matches(key) {
			idle = append(idle, p)
			delete(ps.open, key)
		}
	}
	ps.mu.Unlock()
	for _, p := range idle {
		err = errors.Join(err, p.Close())
	}
	return err
}
