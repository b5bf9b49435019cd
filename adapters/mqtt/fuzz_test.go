package mqtt

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// matchesByModel takes a valid filter and a valid topic.
func matchesByModel(filter, topic string) bool {
	model := strings.NewReplacer(`\+`, "[^/]*", "/#", "(/.*)?", "#", ".*").Replace(regexp.QuoteMeta(filter))
	return (topic[0] != '$' || !strings.ContainsAny(filter[:1], "+#")) && regexp.MustCompile(`(?s)^`+model+`$`).MatchString(topic)
}

func FuzzASubscriptionReadsEveryTopicThatARouteMaySendItTo(f *testing.F) {
	f.Add("orders/+/#=orders", "$share/g/+/eu", "orders/eu")
	f.Add("a=b/#=lane://shop/t", "#", "a=b")
	f.Add("#=all", "$SYS/+", "$SYS/x")
	f.Fuzz(func(t *testing.T, routeText, subscribed, topic string) {
		route, err := ParseRoute(routeText)
		filter, _, ok := splitShare(subscribed)
		if err != nil || !ok || !validTopic(topic) || len(routeText)+len(subscribed) > 512 {
			return
		}
		require.Equal(t, routeText, route.Filter+"="+route.Topic)
		routed, wanted := matchesByModel(route.Filter, topic), matchesByModel(filter, topic)
		require.Equal(t, routed, covers(route.Filter, topic))
		require.Equal(t, wanted, covers(filter, topic))
		both := intersect(route.Filter, filter)
		require.Equal(t, routed && wanted, both != "" && matchesByModel(both, topic))
		table := routes{route}
		require.True(t, !wanted || slices.Contains(table.topicsOf(filter), table.topicOf(topic)))
	})
}

func FuzzUserPropertiesArriveAsSent(f *testing.F) {
	f.Add("b", "1", "a", "2")
	f.Add("a", "1", "a", "")
	f.Add("", "x", MetadataUserProperties, `[["a","b"]]`)
	f.Fuzz(func(t *testing.T, name1, value1, name2, value2 string) {
		// As a publisher that is no device may have set them.
		for _, p := range propertiesOf(&lanemq.Message{Metadata: map[string]string{name1: value1, name2: value2}}).User {
			require.True(t, validText(p.Key) && validText(p.Value))
		}
		if validText(name1) && validText(value1) && validText(name2) && validText(value2) {
			sent := []v5.User{{Key: name1, Value: value1}, {Key: name2, Value: value2}}
			m := routes{}.toMessage(&v5.Publish{Topic: "t", Properties: &v5.Properties{User: sent}}, "", "device")
			require.Equal(t, sent, propertiesOf(&m).User)
			require.Equal(t, "device", m.Metadata[MetadataClientID])
		}
	})
}

// Whichever server a device comes back to reads its session, and stores it again.
func FuzzAStoredSessionIsRefusedOrSurvivesBeingStoredAgain(f *testing.F) {
	seed, err := json.Marshal(sessionState{
		ID: uuid.UUID{1}, Term: 2, Expiry: 60, Will: &will{Topic: "t", Payload: []byte{0xff}, Format: new(byte)},
		Subscriptions: []subscription{{}}, Flights: []savedFlight{{}},
	})
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, value []byte) {
		var first, second sessionState
		if json.Unmarshal(value, &first) != nil {
			return
		}
		stored, err := json.Marshal(first)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(stored, &second))
		again, err := json.Marshal(second)
		require.NoError(t, err)
		require.Equal(t, stored, again)
	})
}

func FuzzGenerationsCountAsAMapDoes(f *testing.F) {
	f.Add([]byte{1, 2, 3, 2, 255, 254, 1})
	f.Fuzz(func(t *testing.T, ids []byte) {
		var runs generations
		model := map[uint16]uint32{}
		for _, b := range ids {
			// Around both ends of the range. No packet has the ID 0.
			if id := uint16(int8(b)); id != 0 {
				runs.advance(id)
				model[id]++
			}
		}
		for b := range 256 {
			id := uint16(int8(b))
			require.Equal(t, model[id], runs.of(uint32(id)))
		}
	})
}
