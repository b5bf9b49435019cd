package primary

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReloadsLeaveNoEndedPrimaryWaitingForAChecker(t *testing.T) {
	c, live := newChecks(), &Primary{done: make(chan struct{})}
	c.notify("shop", live)
	var latest *Primary
	for range 3 {
		latest = &Primary{done: make(chan struct{})}
		c.notify("shop", latest)
		close(latest.done)
	}
	assert.Equal(t, []*Primary{live, latest}, c.groups["shop"].due)
}
