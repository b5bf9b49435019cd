package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

const checkBacks = "/v1/producer-groups/shop/check-backs"

// halves is the body of a prepare. fields are further ones, each with its comma.
func halves(fields string, messages ...string) string {
	return `{"producer_group":"shop",` + fields + list(messages...)[1:]
}

func decision(handle, verb string) string { return "/v1/transactions/" + handle + "/" + verb }

func TestAHalfHoldsItsLaneUntilItIsDecided(t *testing.T) {
	a := start(t)
	kept := a.ok("/v1/transactions", halves("", keyed("k", "kept"))).Handle
	dropped := a.ok("/v1/transactions", halves("", keyed("k", "dropped"))).Handle
	a.ok(orders+"?key=k", "plain")
	assert.Empty(t, a.ready())

	for range 2 {
		a.ok(decision(dropped, "rollback"), "")
		a.ok(decision(kept, "commit"), "")
	}
	a.refused(http.StatusConflict, "decided", a.post(decision(kept, "rollback"), ""))
	a.refused(http.StatusConflict, "decided", a.post(decision(dropped, "commit"), ""))
	assert.Equal(t, []string{"kept", "plain"}, a.ready())
}

func TestADamagedHandleDecidesNothing(t *testing.T) {
	a := start(t)
	handle := a.ok("/v1/transactions", halves("", keyed("k", "x"), `{"topic":"other","text":"y"}`)).Handle
	for n := 1; n < len(handle); n++ {
		a.refused(http.StatusBadRequest, "invalid", a.post(decision(handle[:n], "commit"), ""))
	}
	assert.Empty(t, a.ready())

	require.NoError(t, a.client.Admin().CreateTopic(t.Context(), "gone", lanemq.TopicConfig{}))
	handle = a.ok("/v1/transactions", halves("", `{"topic":"gone","text":"y"}`)).Handle
	a.ok(decision(handle, "rollback"), "")
	require.NoError(t, a.client.Admin().DeleteTopic(t.Context(), "gone"))
	a.refused(http.StatusNotFound, "not-found", a.post(decision(handle, "commit"), ""))
}

func TestARepeatedPrepareLeavesTheFirstAlone(t *testing.T) {
	a := start(t)
	id := uuid.NewString()
	body := halves(`"id":"`+id+`",`, keyed("k", "once"))
	assert.Equal(t, id, a.ok("/v1/transactions", body).ID)
	again := a.refused(http.StatusConflict, "decided", a.post("/v1/transactions", body))
	a.ok(decision(again.Handle, "commit"), "")
	assert.Equal(t, []string{"once"}, a.ready())
}

func TestAPrepareThatFailsFreesItsLanes(t *testing.T) {
	a := start(t)
	paid := `{"topic":"payments","text":"x","dedup_id":"pay-1"}`
	a.ok("/v1/messages", list(paid))
	a.refused(http.StatusConflict, "duplicate", a.post("/v1/transactions", halves("", keyed("k", "half"), paid)))
	a.ok(orders+"?key=k", "plain")
	assert.Equal(t, []string{"plain"}, a.next("").texts())
}

func TestACheckBackIsAskedUntilItIsAnswered(t *testing.T) {
	a := start(t)
	database := uuid.NewString()
	prepared := a.ok("/v1/transactions", halves(`"database":"`+database+`",`, keyed("k", "half")))
	assert.Empty(t, a.ok("/v1/producer-groups/other/check-backs?wait=1s", "").CheckBacks)
	var handle string
	for range 2 {
		checks := a.ok(checkBacks+"?wait=1m", "").CheckBacks
		require.Len(t, checks, 1)
		c := checks[0]
		assert.Equal(t, []string{prepared.ID, database, "orders", "k"}, []string{c.ID, c.Database, c.Topic, c.Key})
		assert.Empty(t, a.ready())
		handle = c.Handle
	}
	a.ok(decision(handle, "commit"), "")
	assert.Equal(t, []string{"half"}, a.ready())
}

func TestACheckBackSaysThatItsHalfIsFromABackup(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := brokertest.Start(t, broker.Config{Dir: dir, CheckAfter: 50 * time.Millisecond})
	a := serve(t, b.Addr(), httpapi.Config{})
	a.ok("/v1/transactions", halves("", keyed("k", "half")))
	assert.False(t, a.ok(checkBacks+"?wait=1m", "").CheckBacks[0].Restored)
	b.Stop()
	require.NoError(t, broker.MarkRestored(t.Context(), broker.Storage{Dir: dir}))
	b.Restart()
	assert.True(t, a.ok(checkBacks+"?wait=1m", "").CheckBacks[0].Restored)
}

func TestEveryHalfOfManyIsAskedAbout(t *testing.T) {
	a := start(t)
	undecided := map[string]bool{}
	for i := range 40 {
		undecided[a.ok("/v1/transactions", halves("", keyed(fmt.Sprint(i), "x"))).ID] = true
	}
	for range len(undecided) {
		if len(undecided) == 0 {
			break
		}
		for _, c := range a.ok(checkBacks+"?wait=1m", "").CheckBacks {
			a.ok(decision(c.Handle, "rollback"), "")
			delete(undecided, c.ID)
		}
	}
	assert.Empty(t, undecided)
}

func TestProducerGroupsAndHandlesAreBounded(t *testing.T) {
	a := start(t)
	for i := range httpapi.MaxProducers + 3 {
		a.ok("/v1/transactions", strings.Replace(halves("", keyed("k", "x")), "shop", fmt.Sprint("group-", i), 1))
	}
	assert.Equal(t, httpapi.MaxProducers, a.handler.Producers())

	var messages []string
	for i := range 20 {
		messages = append(messages, fmt.Sprintf(`{"topic":"%0255d","text":""}`, i))
	}
	a.refused(http.StatusRequestEntityTooLarge, "too-large", a.post("/v1/transactions", halves("", messages...)))
}
