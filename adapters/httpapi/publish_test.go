package httpapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func list(messages ...string) string { return `{"messages":[` + strings.Join(messages, ",") + `]}` }

func keyed(key, text string) string {
	return `{"topic":"orders","key":"` + key + `","text":"` + text + `"}`
}

func TestOneMessageKeepsAllItsParts(t *testing.T) {
	a := start(t)
	ack := a.ok(orders+"?key=a%2Fb&sub_key=7&id=first&metadata=type=a=b&metadata=raw=%FF", "\xff\x00")
	assert.Equal(t, "first", ack.ID)
	assert.Equal(t, []message{{
		Topic: "orders", ID: "first", Key: "a/b", SubKey: "7", Attempt: 1, Base64: []byte("\xff\x00"),
		Metadata: map[string]string{"type": "a=b"}, MetadataBase64: map[string]string{"cmF3": "/w=="},
	}}, a.next("").Messages)
}

func TestPayloadsAreBytesInEveryEncoding(t *testing.T) {
	a := start(t)
	deep := strings.Repeat("[", 65) + strings.Repeat("]", 65)
	a.ok("/v1/messages", list(
		`{"topic":"orders","key":"k","json":{"n": 12345678901234567890},"metadata_base64":{"cmF3":"/w=="}}`,
		`{"topic":"orders","key":"k","json":null}`,
		`{"topic":"orders","key":"k","text":"\ud83d\ude00 \\ud800 `+deep+`"}`,
		`{"topic":"orders","key":"k","base64":"/wA="}`,
		keyed("k", ""), keyed("k", deep),
	))
	var payloads []string
	r := a.next("&batch_size=9&encoding=base64")
	for _, m := range r.Messages {
		payloads = append(payloads, string(m.Base64))
	}
	assert.Equal(t, []string{`{"n": 12345678901234567890}`, "null", `😀 \ud800 ` + deep, "\xff\x00", "", deep}, payloads)
	assert.Equal(t, map[string]string{"cmF3": "/w=="}, r.Messages[0].MetadataBase64)
	a.ok(r.at("release"), "")

	got := a.next("&batch_size=9&encoding=json").Messages
	assert.Equal(t, `{"n":12345678901234567890}`, string(got[0].JSON))
	assert.Equal(t, "null", string(got[1].JSON))
	assert.Equal(t, []string{payloads[2], payloads[3], deep}, []string{got[2].Text, string(got[3].Base64), got[5].Text})
}

func TestAnIdempotencyKeyStoresOnce(t *testing.T) {
	a := start(t)
	a.ok(orders+"?key=k", "plain")
	first := a.ok(orders+"?key=k", "one", "Idempotency-Key", "pay-1")
	again := a.ok(orders+"?key=k", "one", "Idempotency-Key", `"pay-1"`)
	assert.False(t, first.Duplicate)
	assert.True(t, again.Duplicate)
	assert.Equal(t, first.Offset, again.Offset)

	many := list(keyed("k", "two"), keyed("k", "three"), `{"topic":"orders","key":"k","text":"one","dedup_id":"pay-1"}`)
	for _, want := range [][]bool{{false, false, true}, {true, true, true}} {
		acks := a.ok("/v1/messages", many, "Idempotency-Key", "pay-2").Acks
		assert.Equal(t, want, []bool{acks[0].Duplicate, acks[1].Duplicate, acks[2].Duplicate})
	}
	a.refused(http.StatusBadRequest, "invalid", a.post(orders, "x", "Idempotency-Key", ""))
	assert.Equal(t, []string{"plain", "one", "two", "three"}, a.ready())
}

func TestTiersAreAddressedInThePath(t *testing.T) {
	a := start(t)
	a.ok("/v1/topics/shop~dev/orders/messages?key=k", "1")
	a.ok("/v1/messages", list(`{"topic":"shop~dev/orders","key":"k","text":"2"}`, `{"topic":"lane://shop~dev/orders","key":"k","text":"3"}`))
	a.ok("/v1/topics/default/orders/messages", "default")
	assert.Equal(t, []string{"default"}, a.ready())
	assert.Empty(t, a.ok("/v1/topics/shop/orders/groups/billing/pull?wait=0s", "").Runs)
	r := a.ok("/v1/topics/shop~dev/orders/groups/billing/pull?batch_size=9", "").Runs[0]
	assert.Equal(t, []string{"1", "2", "3"}, r.texts())
	assert.Equal(t, "lane://shop~dev/orders", r.Messages[0].Topic)
	a.ok(r.at("confirm"), "")
}

func TestDelayedAndRetainedMessages(t *testing.T) {
	a := start(t)
	a.ok(orders+"?key=k", "passing")
	a.ok(orders+"?key=k&retain=true", "kept")
	r := a.next("&start=latest")
	assert.Equal(t, []string{"kept"}, r.texts())
	assert.True(t, r.Messages[0].Retained)

	a.ok(orders+"?delay=24h", "tomorrow")
	a.ok(orders+"?due_at="+url.QueryEscape(time.Now().Add(time.Hour).Format(time.RFC3339)), "later")
	a.ok("/v1/messages", list(`{"topic":"orders","text":"soon","delay":"50ms"}`))
	assert.Equal(t, []string{"soon"}, a.next("").texts())
	assert.Empty(t, a.ready())
}

func TestBadInputIsNamedAndStoresNothing(t *testing.T) {
	a := start(t)
	good := keyed("k", "x")
	for _, c := range []struct{ target, body, detail string }{
		{orders + "?kye=a", "x", `"kye"`},
		{orders + "?key=a&key=b", "x", "2 times"},
		{orders + "?key=%zz", "x", "query"},
		{orders + "?key=%ff", "x", "key"},
		{orders + "?sub_key=a", "x", "key"},
		{orders + "?delay=5", "x", "unit"},
		{orders + "?delay=-1s", "x", "delay"},
		{orders + "?due_at=soon", "x", "due_at"},
		{orders + "?retain=yes", "x", "retain"},
		{orders + "?metadata=a", "x", "NAME=VALUE"},
		{"/v1/topics/a%2Fb/messages", "x", "topic"},
		{"/v1/topics/a%2Fb/orders/messages", "x", "topic"},
		{"/v1/messages", "", "empty"},
		{"/v1/messages", "[]", "object"},
		{"/v1/messages", list(), "no messages"},
		{"/v1/messages", `{"messages":{}}`, "array"},
		{"/v1/messages", list(good) + list(good), "follows"},
		{"/v1/messages", list(good)[:20], "EOF"},
		{"/v1/messages", list(good, `{"topic":"orders"}`), "message 2: it must have exactly one"},
		{"/v1/messages", list(good, `{"topic":"orders","text":"","json":1}`), "exactly one"},
		{"/v1/messages", list(good, `{"topic":"orders","base64":"!"}`), "base64"},
		{"/v1/messages", list(good, `{"topic":"orders","text":"","kye":"a"}`), `"kye"`},
		{"/v1/messages", list(good, `{"topic":"orders","text":"","key":7}`), "key cannot be of type number"},
		{"/v1/messages", list(good, `{"topic":"orders","text":"","metadata_base64":{"!":""}}`), "metadata_base64"},
		{"/v1/messages", list(good, `{"topic":"no good","text":""}`), "message 2 of 2"},
		{"/v1/messages", list(good, keyed("k", "\xff")), "UTF-8"},
		{"/v1/messages", list(good, keyed(`\ud800`, "x")), "surrogate"},
		{"/v1/messages", list(good, keyed(`\udc00\ud800`, "x")), "surrogate"},
		{"/v1/messages", `"\ud800`, "surrogate"},
		{"/v1/messages", list(`{"topic":"orders","json":` + strings.Repeat("[", 100_000)), "nested"},
		{"/v1/transactions", list(good), "producer_group"},
		{billing + "?wait=2m", "", "wait"},
		{billing + "?runs=0", "", "runs"},
		{billing + "?timeout=13h", "", "timeout"},
		{billing + "?filter=(", "", "the filter"},
		{billing, `{"runs":5}`, "no body"},
		{"/v1/topics/orders.*/groups/billing/pull", "", "topic"},
		{"/v1/producer-groups/no%20good/check-backs", "", "producer group"},
	} {
		r := a.refused(http.StatusBadRequest, "invalid", a.post(c.target, c.body))
		assert.Contains(t, r.Detail, c.detail, "%s %.80s", c.target, c.body)
	}
	a.refused(http.StatusRequestEntityTooLarge, "too-large", a.post(orders+"?key="+strings.Repeat("k", 1025), "x"))
	a.refused(http.StatusRequestEntityTooLarge, "too-large", a.post("/v1/messages", list(strings.Repeat(good+",", 1000)+good)))
	a.refused(http.StatusUnsupportedMediaType, "unsupported", a.post(orders, "x", "Content-Encoding", "gzip"))
	assert.Empty(t, a.ready())
}

func TestAFullQuotaSaysWhenToRetry(t *testing.T) {
	a := start(t)
	require.NoError(t, a.client.Admin().ConfigureDomain(t.Context(), "default", lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 1}}))
	a.ok(orders, "first")
	r := a.refused(http.StatusTooManyRequests, "full", a.post(orders, "second"))
	assert.Equal(t, "1", r.header.Get("Retry-After"))
	a.refused(http.StatusTooManyRequests, "full", a.post("/v1/messages", list(keyed("k", "x"), keyed("k", "y"))))

	// To repeat this one as it is would store the first message twice.
	r = a.refused(http.StatusConflict, "partly-stored", a.post("/v1/messages", list(`{"topic":"other","text":"x"}`, keyed("k", "y"))))
	assert.Empty(t, r.header.Get("Retry-After"))
	assert.Nil(t, r.Acks[0].Error)
	assert.Equal(t, "full", r.Acks[1].Error.Code)

	a.ok(a.next("").at("confirm"), "")
	require.Eventually(t, func() bool { return a.post(orders, "second").Status == http.StatusOK }, patience, poll)
}

func TestAListUnderAnIdempotencyKeyIsRepeatedWhole(t *testing.T) {
	a := start(t)
	require.NoError(t, a.client.Admin().ConfigureDomain(t.Context(), "default", lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 1}}))
	send := func() reply {
		return a.post("/v1/messages", list(keyed("k", "first"), keyed("k", "second")), "Idempotency-Key", "both")
	}
	assert.Contains(t, a.refused(http.StatusConflict, "partly-stored", send()).Detail, "Repeat the whole list")
	a.ok(a.next("").at("confirm"), "")
	require.Eventually(t, func() bool { return send().Status == http.StatusOK }, patience, poll)
	assert.Equal(t, []string{"second"}, a.ready())
}

func TestADeletedTopicIsMadeAgainByTheNextRequest(t *testing.T) {
	a := start(t)
	for round := range 3 {
		a.ok(orders+"?key=k", "plain")
		id := ""
		if round == 2 {
			id = `"id":"0198c0de-0000-7000-8000-000000000001",`
		}
		a.ok(decision(a.ok("/v1/transactions", halves(id, keyed("k", "half"))).Handle, "commit"), "")
		assert.Equal(t, []string{"plain", "half"}, a.ready())
		require.NoError(t, a.client.Admin().DeleteTopic(t.Context(), "orders"))
	}
}

func TestALostAnswerIsNotCalledARefusal(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{})
	fault := proxy.Start(t, b.Addr())
	a := serve(t, "", httpapi.Config{Client: brokertest.NewClient(t, lanemq.Config{Addrs: []string{fault.Addr()}, Timeout: 2 * time.Second})})
	publish := func(key string) reply { return a.post(orders+"?key=k", key, "Idempotency-Key", key) }
	require.Eventually(t, func() bool { return publish("first").Status == http.StatusOK }, patience, poll)

	// The body is read only once the broker has said who the caller is.
	body, feed := io.Pipe()
	answered := make(chan *httptest.ResponseRecorder, 1)
	go func() {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, orders+"?key=k", body)
		request.Header.Set("Idempotency-Key", "second")
		a.handler.ServeHTTP(w, request)
		body.Close()
		answered <- w
	}()
	must(io.WriteString(feed, "second"))
	fault.DropReplies()
	feed.Close()
	w := receive(t, answered)
	assert.Equal(t, http.StatusGatewayTimeout, w.Code)
	assert.Contains(t, w.Body.String(), `"code":"unknown-outcome"`)
	assert.Empty(t, w.Header().Get("Retry-After"))
	fault.Refuse()
	for _, answered := range []<-chan reply{
		a.background(billing + "?wait=0s"), a.background("/v1/producer-groups/shop/check-backs?wait=1s"), a.background("/v1/topics/other/messages"),
	} {
		a.refused(http.StatusServiceUnavailable, "unavailable", receive(t, answered))
	}

	fault.Restore()
	require.Eventually(t, func() bool { return publish("second").Status == http.StatusOK }, patience, poll)
	assert.Equal(t, []string{"first", "second"}, serve(t, b.Addr(), httpapi.Config{}).ready())
}
