package backoff_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lanemq/lanemq/internal/backoff"
)

func TestDelayDoublesUpToTheCap(t *testing.T) {
	policy := backoff.Policy{Min: time.Second, Max: 5 * time.Second}
	for failure, seconds := range map[int]int{1: 1, 2: 2, 3: 4, 4: 5, math.MaxInt: 5} {
		assert.Equal(t, time.Duration(seconds)*time.Second, policy.Delay(failure, 0))
	}
	assert.Equal(t, 3500*time.Millisecond, policy.Delay(3, 0.5))
}
