package lanemq

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestATopicPastThePatternsLimitWaitsForRoom(t *testing.T) {
	var log strings.Builder
	r := &reading{name: "*", log: slog.New(slog.NewTextHandler(&log, nil))}
	large, small, late := topicRef{"y", 1, maxPatternPartitions - 2}, topicRef{"z", 2, 1}, topicRef{"a", 3, 2}
	assert.Equal(t, []topicRef{large, small}, r.admit(matches{topics: []topicRef{large, small}}))
	for range 2 {
		assert.Equal(t, []topicRef{large, small}, r.admit(matches{topics: []topicRef{late, large, small}}))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "topic=a"))
	assert.Equal(t, []topicRef{late, large}, r.admit(matches{topics: []topicRef{late, large}}))
}

func TestCreditFollowsTheNumberOfPartitions(t *testing.T) {
	w := startWorkers(t.Context(), &Client{}, ConsumerConfig{Concurrency: 1, Lease: time.Minute}, handlers{})
	defer w.finish(time.Hour)
	first := w.addSource(topicRef{}, 0)
	assert.EqualValues(t, creditBytes, first.attachRequest(1).GetCreditBytes())
	assert.EqualValues(t, 10, first.grant(10))

	second := w.addSource(topicRef{}, 1)
	assert.Zero(t, first.grant(creditBytes/2-1))
	assert.EqualValues(t, 9, first.grant(10))
	second.retire()
	assert.EqualValues(t, creditBytes/2+10, first.grant(10))
}
