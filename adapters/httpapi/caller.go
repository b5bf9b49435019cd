package httpapi

import (
	"errors"
	"net/http"
	"sync"

	"github.com/lanemq/lanemq"
)

// maxProducers is how many producers a caller keeps, beside those that are in use.
const maxProducers = 64

// caller is how a request reaches the broker. No route has another way.
type caller struct {
	client *lanemq.Client

	mu        sync.Mutex
	producers map[string]*sharedProducer // by producer group
	uses      uint64
}

// sharedProducer serves many requests, so that their messages share writes.
type sharedProducer struct {
	*lanemq.Producer
	users   int
	lastUse uint64
}

// callerOf is the one place that says on whose behalf a request runs.
func (h *Handler) callerOf(*http.Request) *caller { return h.shared }

func newCaller(client *lanemq.Client) *caller {
	return &caller{client: client, producers: map[string]*sharedProducer{}}
}

// withProducer runs use with a producer of a producer group, which may be empty.
func (c *caller) withProducer(group string, use func(*lanemq.Producer) error) error {
	p, evicted, err := c.acquire(group)
	if err != nil {
		return err
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.users--
	}()
	if evicted != nil {
		_ = evicted.Close() // nobody waits for an answer from it
	}
	return use(p.Producer)
}

func (c *caller) acquire(group string) (p *sharedProducer, evicted *lanemq.Producer, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p = c.producers[group]; p == nil {
		made, err := c.client.NewProducer(lanemq.ProducerConfig{Group: group})
		if err != nil {
			return nil, nil, err
		}
		p, evicted = &sharedProducer{Producer: made}, c.evict()
		c.producers[group] = p
	}
	c.uses++
	p.users, p.lastUse = p.users+1, c.uses
	return p, evicted, nil
}

// evict forgets the producer that has been idle longest, if there are too many.
func (c *caller) evict() *lanemq.Producer {
	var oldest *sharedProducer
	var name string
	for group, p := range c.producers {
		if p.users == 0 && (oldest == nil || p.lastUse < oldest.lastUse) {
			oldest, name = p, group
		}
	}
	if oldest == nil || len(c.producers) < maxProducers {
		return nil
	}
	delete(c.producers, name)
	return oldest.Producer
}

func (c *caller) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, p := range c.producers {
		errs = append(errs, p.Close())
	}
	clear(c.producers)
	return errors.Join(errs...)
}
