package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func (v *visitor) expect(pages map[string][]string) {
	v.t.Helper()
	for address, phrases := range pages {
		text := v.open(address).text()
		for _, phrase := range phrases {
			assert.Contains(v.t, text, phrase, address)
		}
	}
}

func TestEmptyPagesSayWhatWouldBeThere(t *testing.T) {
	s := start(t, "")
	v := s.visitor()
	v.expect(map[string][]string{
		"/": {"No topics yet", "lanemq publish"}, "/lanes": {"No blocked lane"}, "/keys": {"No hot key"}, "/dead": {"No dead message"},
		"/halves": {"No undecided half"}, "/search": {"Where is that order?"}, "/search?q=7+": {"No message matches", "without the spaces"},
		"/cluster": {s.broker.Addr(), "leader", "catalog"}, "/?match=x": {"No topic has x"},
	})
	s.publish(lanemq.Message{Topic: "lane://shop~dev/..", ID: "lone"})
	v.expect(map[string][]string{link("/topic", "topic", "lane://shop~dev/.."): {"No group reads"}, "/search?q=lone": {"No group is there", "payload is empty"}})
}

func TestPagesTellWhyAMessageWaits(t *testing.T) {
	s := start(t, "")
	transaction := s.stick(order, "card declined")
	s.publish(lanemq.Message{Topic: "orders", ID: "barrier", Key: order.Key}, lanemq.Message{Topic: "orders", ID: "behind", Key: order.Key, SubKey: "2"},
		lanemq.Message{Topic: "orders", ID: "later", Delay: time.Hour},
		lanemq.Message{Topic: "mail", Key: "bounces"}, lanemq.Message{Topic: "mail", Key: "slow"})
	release := make(chan struct{})
	defer close(release)
	s.consume(lanemq.ConsumerConfig{Topic: "mail", Group: "send", Name: "pod-1", MinBackoff: time.Hour, MaxBackoff: time.Hour}, func(_ context.Context, d *lanemq.Delivery) error {
		if d.Key == "slow" {
			<-release
		}
		return errors.New("mailbox full")
	})
	v := s.visitor()
	s.skew.Store(int64(slowRun))
	s.eventually("a retry, a holder and doubt", func() bool {
		text := v.open("/lanes").text()
		return strings.Contains(text, "The next is in") && strings.Contains(text, "In consumer pod-1") && strings.Contains(v.open("/halves").text(), "in doubt")
	})
	v.expect(map[string][]string{
		"/":                                  {"Dead 1", "Halves in doubt 1", "orders › shipping 1 held no consumer", "mail › send 1 retrying"},
		"/topic?topic=orders":                {"orders › billing 1 dead", "fan-out, strong", "TTL none"},
		"/group?topic=orders&group=shipping": {"after 1 failed attempt", "card declined", "the message is held"},
		"/lanes":                             {"mailbox full", "a half from producer group shop", "It has no sub-key", "Behind the message at 0:2"},
		"/keys?topic=orders&group=shipping":  {"seller-7 4"},
		"/dead":                              {"seller-7 / 536365", "card declined", `{"total":139.12}`},
		"/halves":                            {transaction, "from shop", "no checker"},
		"/search?q=paid-536365":              {"billing dead", "shipping held", "billing attempt 1 failed card declined"},
		"/search?q=the-half":                 {"No group gets it until", "prepared by producer group shop"},
		"/search?q=behind":                   {"It waits for seller-7 / 536365", "card declined"},
		"/search?q=later":                    {"It falls due in"},
	})
	s.skew.Store(int64(-time.Hour))
	assert.NotContains(t, v.open("/lanes").text(), "In consumer pod-1", "a run that has just begun blocks nothing")
}

func TestButtonsActOnWhatIsBesideThem(t *testing.T) {
	s := start(t, "")
	odd := "a\nb&key=c+%" // a form's field would not carry it unchanged
	s.publish(lanemq.Message{Topic: "orders", Key: odd}, lanemq.Message{Topic: "orders", Key: "b"}, lanemq.Message{Topic: "orders", Key: "c"})
	s.fail("orders", "billing", lanemq.Hold, "no", 3)
	v := s.visitor()
	const page = "/group?topic=orders&group=billing"
	counts := func() [2]uint64 {
		status := s.status("orders", "billing")
		return [2]uint64{status.Held, status.Dead}
	}
	assert.Contains(t, v.press(page, "/pause?group=billing&amp;key=", "").text(), "Paused the key")
	paused, err := s.root.Admin().Group("orders", "billing").PausedKeys(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{odd}, paused)
	assert.Contains(t, v.press(page, "/resume", "").text(), "Resumed the key")
	assert.Zero(t, s.status("orders", "billing").PausedKeys)
	assert.NotContains(t, v.open(page).text(), "Resumed", "a notice is shown once")
	v.press(page, "/pause", "")
	assert.True(t, s.status("orders", "billing").Paused)
	v.press(page, "/resume", "")
	assert.False(t, s.status("orders", "billing").Paused)

	v.press("/lanes", "/skip", "")
	assert.Contains(t, v.press("/lanes", "/skip", "").text(), "Skipped 1 message, now among the dead. Blocked lanes")
	assert.Equal(t, [2]uint64{1, 2}, counts())
	v.press("/lanes", "/retry", "")
	v.press("/dead", "/redrive?at=0", "")
	assert.Equal(t, [2]uint64{0, 1}, counts())
	assert.Contains(t, v.press("/dead", "/redrive?at=all", "").text(), "Redrove 1 message.")
	again := v.send(http.MethodPost, "/redrive?topic=orders&group=billing&at=0:0", "")
	assert.Contains(t, v.open(again.header.Get("Location")).text(), "Nothing was redriven")
}

func TestAHalfIsDecidedOnlyAfterAConfirmation(t *testing.T) {
	s := start(t, rootToken)
	whole, split := s.prepare(order, lanemq.Message{Topic: "stock"}), s.prepare(order, lanemq.Message{Topic: "stock"})
	v := s.signedIn(rootToken)
	commit := link("/decide", "transaction", whole, "outcome", "commit")
	assert.NotContains(t, v.open(commit).text(), "stay undecided")
	for _, form := range []string{"", "confirmed=rollback"} {
		assert.Equal(t, http.StatusBadRequest, v.send(http.MethodPost, commit, form).status)
	}
	assert.Contains(t, v.press(commit, "/decide", "confirmed=commit").text(), "Committed the transaction in 2 partitions")
	assert.Contains(t, v.open(commit).text(), "Nothing to decide")
	assert.Equal(t, http.StatusConflict, v.send(http.MethodPost, link("/decide", "transaction", whole, "outcome", "rollback"), "confirmed=rollback").status)

	own := lanemq.Grant{Domain: "default", Topics: "orders", Admin: true}
	rollback := link("/decide", "transaction", split, "outcome", "rollback")
	assert.Contains(t, s.signedIn(s.user("narrow", own)).open(rollback).text(), "topics that you cannot see stay undecided")
	mixed := s.signedIn(s.user("mixed", own, lanemq.Grant{Domain: "default", Topics: "stock", Consume: true}))
	assert.Contains(t, mixed.open(rollback).text(), "cannot be decided as a whole")
	assert.Contains(t, mixed.press(rollback+"&topic=orders", "/decide", "confirmed=rollback").text(), "back in 1 partition")
	v.expect(map[string][]string{"/search?q=536365": {"committed by operator", "rolled back by operator"}, "/halves": {split, "stock"}})
}

func TestUsersTextStaysText(t *testing.T) {
	s := start(t, "")
	const markup = `"'><script>alert(1)</script>`
	const text, shown = markup + "\u202e\x1b\u200b", markup + ` \u202e\x1b\u200b`
	m := lanemq.Message{Topic: "orders", ID: text, Key: text, SubKey: text, DedupID: text, Payload: []byte(text + "\xff\x00"), Metadata: map[string]string{text + "\xc3": text}}
	s.publish(m)
	s.fail("orders", "billing", lanemq.Dead, text, 1)
	s.fail("orders", "shipping", lanemq.Hold, text, 1)
	m.DedupID = ""
	transaction := s.prepare(m)
	require.NoError(t, s.root.Admin().Group("orders", "filtered").Create(t.Context(), lanemq.GroupConfig{Filter: lanemq.Filter{KeyPattern: text}}))
	require.NoError(t, s.root.Admin().Group("orders", "billing").PauseKey(t.Context(), text))
	v := s.visitor()
	check := func(address string) answer {
		a := v.send(http.MethodGet, address, "")
		assert.True(t, utf8.ValidString(a.body), address)
		assert.NotRegexp(t, "<script|[\u202e\x1b\u200b\x00]", a.body, address)
		return a
	}
	for _, address := range []string{
		link("/search", "q", text), "/lanes", "/keys", "/dead", "/halves", link("/", "match", text), "/decide?outcome=commit&transaction=" + transaction,
		"/group?topic=orders&group=billing", "/group?topic=orders&group=filtered",
	} {
		assert.Contains(t, check(address).text(), shown, address)
	}
	assert.Contains(t, check("/dead").text(), shown+`\xff\x00`)
	for to := range routes() {
		for _, name := range []string{"q", "topic", "group", "match", "after", "cursor", "transaction", "outcome"} {
			assert.Less(t, check(link(to.path, "topic", "orders", "q", "x", name, text+"\xff")).status, http.StatusInternalServerError, "%s, %s", to.path, name)
		}
	}
}

func TestACutPayloadDoesNotLookLikeBadData(t *testing.T) {
	assert.Equal(t, "a", payloadText([]byte("a€")[:3], 4))
	assert.Equal(t, "a€", payloadText([]byte("a€"), 9))
	assert.Equal(t, "a\xe2", payloadText([]byte("a\xe2"), 2))
}

func TestLongListsSayWhatTheyLeaveOut(t *testing.T) {
	s := start(t, "")
	var messages []lanemq.Message
	for i := range tracedShown + 1 {
		messages = append(messages, lanemq.Message{Topic: "orders", Key: "hot", SubKey: fmt.Sprint(i), Payload: make([]byte, 2*deadPayloadBytes)})
	}
	s.publish(messages...)
	s.fail("orders", "billing", lanemq.Dead, "no", tracedShown+1)
	for i := range maxSurveyed {
		require.NoError(t, s.root.Admin().CreateTopic(t.Context(), fmt.Sprintf("t%03d", i), lanemq.TopicConfig{}))
	}
	s.visitor().expect(map[string][]string{
		"/": {"covers 100 of 101 topics. Next topics"}, "/?after=t098": {"covers 1 of 101", "t099"},
		"/dead?match=ORD": {"These are the first 10", "The start of 1,024 bytes"}, "/search?q=hot&topic=orders": {"Search further back"},
	})
}

func TestAPageAdmitsToWhatCouldNotBeAsked(t *testing.T) {
	parsed, err := parseViews()
	require.NoError(t, err)
	var unsearched []lanemq.Unsearched
	for i, err := range []error{lanemq.ErrNotFound, lanemq.ErrUnavailable, lanemq.ErrDenied, lanemq.ErrCorrupt} {
		unsearched = append(unsearched, lanemq.Unsearched{Partition: lanemq.Partition{Topic: "orders", Index: i}, Err: err})
	}
	var page strings.Builder
	require.NoError(t, parsed.pages["search"].ExecuteTemplate(&page, "content", searchPage{Term: "7", Gaps: gapsOf(unsearched)}))
	assert.Contains(t, answer{body: page.String()}.text(),
		"no right to see. This is incomplete: 2 parts of the broker could not be asked. topic orders, partition 1: unavailable")
}

func TestBadRequestsAndAnAbsentBrokerGetAClearPage(t *testing.T) {
	s := start(t, "")
	s.stick(order, "no")
	v := s.visitor()
	for _, at := range []string{"", "0", "0:0x", "-1:0", "0:-1"} {
		assert.Contains(t, v.send(http.MethodPost, "/redrive?topic=orders&group=billing&at="+at, "").text(), "names no message")
	}
	for address, want := range map[string]int{
		"/topic": http.StatusBadRequest, "/?%zz": http.StatusBadRequest, "/halves?cursor=x": http.StatusBadRequest, "/redrive": http.StatusMethodNotAllowed,
		"/topic?topic=none": http.StatusNotFound, "/dead?topic=orders&group=none": http.StatusNotFound, "/none": http.StatusNotFound,
	} {
		assert.Equal(t, want, v.send(http.MethodGet, address, "").status, address)
	}
	require.NoError(t, s.handler.slots.Acquire(t.Context(), maxRequests))
	assert.Contains(t, v.send(http.MethodGet, "/", "").text(), "its limit of 64 requests")

	s.serve(Config{Client: s.root, Timeout: 100 * time.Millisecond}, httptest.NewServer)
	s.broker.Stop()
	frame := s.visitor().send(http.MethodGet, "/live?topic=orders", "")
	assert.Contains(t, frame.text(), "The broker did not answer")
	assert.Equal(t, "3", frame.header.Get("Refresh"), "it recovers by itself")
}
