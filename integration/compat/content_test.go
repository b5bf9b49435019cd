package compat

import (
	"fmt"
	"strconv"
	"time"

	"github.com/lanemq/lanemq"
)

// This file says what the fixtures hold, for the code that writes them and the
// code that checks them. Add to it, and change nothing.

// A broker is given each kind of state twice: before its last checkpoint, and
// after it, so that it is only in the batches that a start replays.
const (
	checkpointed = "checkpointed"
	tail         = "tail"
)

var stages = []string{checkpointed, tail}

// The topics. Each has the group mainGroup.
const (
	orders   = "orders"
	archive  = "archive"
	halves   = "halves"
	failing  = "failing"
	timers   = "timers"
	prices   = "prices"
	payments = "payments"
	lent     = "lent"
	notes    = "notes"
	carts    = "lane://shop~dev/carts"
	// These two have what the user's tables send.
	fromPostgres = "from-postgres"
	fromSQLite   = "from-sqlite"

	mainGroup     = "main"
	producerGroup = "checkout"
	day           = 24 * time.Hour
)

var (
	topics = map[string]lanemq.TopicConfig{
		orders: {Partitions: 3}, halves: {Partitions: 2}, carts: {Partitions: 2, Spread: true},
		payments: {Settings: lanemq.Settings{DedupWindow: 30 * day}},
		archive:  {}, failing: {}, timers: {}, prices: {}, lent: {}, notes: {}, fromPostgres: {}, fromSQLite: {},
	}
	domains = map[string]lanemq.Settings{
		"shop": {
			DedupWindow: 7 * day, TTL: 90 * day, Retention: 5 * day, RetentionBytes: 1 << 30,
			TopicQuota: lanemq.Quota{Messages: 1000}, DomainQuota: lanemq.Quota{Bytes: 1 << 28},
			DomainRate: lanemq.Rate{Messages: 5000}, MaxTopics: 40, MaxGroups: 30, MaxUndecided: 20,
			Mode: lanemq.FanOut, Consistency: lanemq.Strong, AutoCreate: new(false),
			Groups: []lanemq.DeclaredGroup{{Name: "pricing"}},
		},
		"shop~dev": {TTL: 30 * day},
	}
	tap     = lanemq.Route{Name: "tap", From: orders, To: archive, Filter: lanemq.Filter{KeyPattern: "eu-*"}}
	euPaid  = lanemq.Filter{KeyPattern: "eu-*", Expression: `metadata.type == "paid"`}
	scanner = lanemq.User{
		Name: "scanner", Rate: lanemq.Rate{Messages: 100},
		Grants: []lanemq.Grant{{Domain: "default", Topics: "mqtt", Keys: "scanners/17/#", Publish: true, Consume: true}},
	}
	// policies has the groups of the topic failing.
	policies = map[string]lanemq.FailurePolicy{
		mainGroup:  {MinBackoff: time.Second, MaxBackoff: time.Minute, MaxAttempts: 1, OnLimit: lanemq.Dead},
		"holding":  {MinBackoff: time.Second, MaxBackoff: time.Minute, MaxAttempts: 1, OnLimit: lanemq.Hold},
		"retrying": {MinBackoff: time.Second, MaxBackoff: time.Minute, MaxAttempts: 9, OnLimit: lanemq.Hold},
	}
)

func message(topic, key, name string) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: key, ID: key + "/" + name, Payload: []byte(name)}
}

func eachStage(messages func(stage string) []lanemq.Message) (all []lanemq.Message) {
	for _, stage := range stages {
		all = append(all, messages(stage)...)
	}
	return all
}

// sellers are the keys of a stage's orders. The group mainGroup keeps the first paused.
func sellers(stage string) []string {
	return []string{"eu-0-" + stage, "eu-1-" + stage, "us-0-" + stage, "us-1-" + stage}
}

// events has a message of each type for each of the keys, with bytes that are no text.
func events(keys []string, types ...string) (all []lanemq.Message) {
	for _, kind := range types {
		for _, key := range keys {
			m := message(orders, key, kind)
			m.SubKey, m.Metadata, m.Payload = "№7", map[string]string{"type": kind, "raw": "\x00\xff"}, append(m.Payload, 0, 0xfe)
			all = append(all, m)
		}
	}
	return all
}

func allEvents(keys []string) []lanemq.Message { return events(keys, "placed", "paid", "shipped") }

// half is keyed by what becomes of its transaction.
func half(stage, fate string) lanemq.Message {
	m := message(halves, fate+"-"+stage, "half")
	m.DedupID = m.ID
	return m
}

// follower waits in the lane of a half.
func follower(stage, fate string) lanemq.Message { return message(halves, fate+"-"+stage, "follower") }

// The fates of halves.
const (
	committed    = "committed"
	rolledBack   = "rolled-back"
	willCommit   = "will-commit"
	willRollBack = "will-roll-back"
	// crossing is prepared before the checkpoint, and committed after it.
	crossing = "crossing"
)

func poison(stage string) []lanemq.Message {
	return []lanemq.Message{message(failing, stage, "poison")}
}

func timer(stage string, delay time.Duration) lanemq.Message {
	m := message(timers, fmt.Sprint(stage, "-", delay), "timer")
	m.Delay = delay
	return m
}

func price(key, value string) lanemq.Message {
	m := message(prices, key, value)
	m.Retain = true
	return m
}

// The first stage fills a page of the dedup log, whose IDs a node then has only in its index.
const checkpointedPayments, allPayments = 258, 262

// paymentsOf has the dedup ID n at offset n.
func paymentsOf(stage string) (all []lanemq.Message) {
	from, to := 0, checkpointedPayments
	if stage == tail {
		from, to = to, allPayments
	}
	for n := from; n < to; n++ {
		all = append(all, lanemq.Message{Topic: payments, Key: "k", ID: "p", DedupID: strconv.Itoa(n)})
	}
	return all
}

// storedIDs counts a broker's dedup IDs: the payments', the route's and the committed halves'.
const storedIDs = allPayments + 12 + 3

// loanOf is one run, whose first message is confirmed.
func loanOf(stage string) []lanemq.Message {
	return []lanemq.Message{message(lent, stage, "1"), message(lent, stage, "2"), message(lent, stage, "3")}
}

func cartsOf(stage string) (all []lanemq.Message) {
	for n := range 3 {
		m := message(carts, "hot", fmt.Sprint(stage, n))
		m.SubKey = fmt.Sprint(stage, n)
		all = append(all, m)
	}
	return all
}
