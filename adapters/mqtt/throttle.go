package mqtt

import (
	"errors"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// throttleTime is how long a throttle outlasts the broker's last request for a pause.
	throttleTime = 10 * time.Second
	// maxThrottleWait is how long one message may hold its connection up. It is then refused.
	maxThrottleWait = 5 * time.Second
	// pausedKeyWait gives another connection time to resume a key.
	pausedKeyWait = 20 * time.Millisecond
)

// throttle has the topics for which the broker has lately asked a user to slow down.
//
// Messages are sent without waiting for those before them, so one that is refused
// cannot be sent again in its place. Under a throttle they go one at a time, and
// can. That turns refusals into back-pressure, which MQTT 3.1.1 has in place of a reason code.
type throttle struct {
	mu    sync.Mutex
	until map[string]time.Time
}

// notice takes the outcome of a publish.
func (t *throttle) notice(topic string, err error) {
	if lanemq.RetryDelay(err) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.until == nil {
		t.until = map[string]time.Time{}
	}
	t.until[topic] = time.Now().Add(throttleTime)
}

func (t *throttle) holds(topic string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	until, ok := t.until[topic]
	return ok && time.Now().Before(until)
}

// publishSlowly keeps the reader until a message has its outcome.
func (c *conn) publishSlowly(m lanemq.Message) error {
	c.replies.drain() // if the connection ends first, so does its context
	for deadline := time.Now().Add(maxThrottleWait); ; {
		_, err := c.user.producer.Publish(c.ctx, m)
		c.user.throttle.notice(m.Topic, err)
		wait := lanemq.RetryDelay(err)
		if errors.Is(err, lanemq.ErrKeyPaused) && failedAs(err, lanemq.ErrFull) {
			wait = pausedKeyWait
		}
		if wait == 0 || wait > time.Until(deadline) {
			return err
		}
		pause(c.ctx, wait)
	}
}
