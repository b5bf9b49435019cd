package httpapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func FuzzABodysMessagesAreRefusedOrReadUnchanged(f *testing.F) {
	f.Add(`[{"topic":"shop/orders","key":"\ud83d\uded2","delay":"1s","metadata":{"a":"b"},"json":{"n":[1]}}]`)
	f.Add(`[{"base64":"/w==","metadata_base64":{"/w==":"AA=="},"due_at":"2030-01-31T09:00:00Z"},{"text":"\\\ud83d"}]`)
	f.Add(`[{"json":` + strings.Repeat("[", maxNesting) + strings.Repeat("]", maxNesting) + `}]`)
	f.Add(`["\ud83d`)
	f.Fuzz(func(t *testing.T, body string) {
		var messages messageList
		if checkJSON([]byte(body)) != nil || json.Unmarshal([]byte(body), &messages) != nil {
			return
		}
		require.LessOrEqual(t, len(messages), maxMessages)
		written := strings.Count(body, "\ufffd") + strings.Count(strings.ToLower(body), `\ufffd`)
		for _, m := range messages {
			require.LessOrEqual(t, strings.Count(m.Topic+m.ID+m.Key+m.SubKey+m.DedupID, "\ufffd"), written, "a character was replaced")
			require.LessOrEqual(t, len(m.Payload), len(body))
			require.True(t, m.Delay >= 0 && m.Delay <= maxDelay)
		}
	})
}

func FuzzWhatIsDeliveredCanBePublishedAgain(f *testing.F) {
	f.Add([]byte("text \u2028"), "type", "paid")
	f.Add([]byte("\xff\x00"), "\xff", "")
	f.Fuzz(func(t *testing.T, payload []byte, name, value string) {
		want := lanemq.Message{Payload: payload, Metadata: map[string]string{name: value, "other": name}}
		for _, encoding := range []string{"text", "base64"} {
			body, err := json.Marshal([]content{toContent(&want, encoding)})
			require.NoError(t, err)
			require.NoError(t, checkJSON(body))
			var got messageList
			require.NoError(t, json.Unmarshal(body, &got))
			require.Equal(t, string(payload), string(got[0].Payload))
			require.True(t, maps.Equal(want.Metadata, got[0].Metadata))
		}
	})
}

func FuzzOnlyAWholeHandleIsAccepted(f *testing.F) {
	f.Add("orders", "lane://shop~dev/a", uint8(255), uint(30), "AAAA")
	f.Fuzz(func(t *testing.T, first, second string, index uint8, cut uint, text string) {
		if tx, err := parseHandle(text); err == nil {
			require.Equal(t, text, toHandle(tx))
		}
		want := &lanemq.Transaction{ID: uuid.UUID{index}}
		for _, topic := range []string{first, first, second} {
			if (&lanemq.Message{Topic: topic}).Validate() != nil {
				return
			}
			want.Partitions = append(want.Partitions, lanemq.Partition{Topic: topic, Index: int(index) + len(want.Partitions)})
		}
		handle := toHandle(want)
		got, err := parseHandle(handle)
		require.NoError(t, err)
		require.Equal(t, want, got)
		_, err = parseHandle(handle[:cut%uint(len(handle))])
		require.Error(t, err)
	})
}

func FuzzAQueryPassesOnlyWithKnownParametersInRange(f *testing.F) {
	f.Add("runs=3&wait=1.5s")
	f.Add("runs=1&runs=2")
	f.Add("wiat=1s&%zz")
	f.Fuzz(func(t *testing.T, raw string) {
		var q query
		if q.parse(raw) != nil {
			return
		}
		given := maps.Clone(q.values)
		runs, wait := q.number("runs", 1, 1, 10), q.duration("wait", 0, 0, maxDelay)
		if q.done() != nil {
			return
		}
		require.True(t, runs >= 1 && runs <= 10 && wait >= 0 && wait <= maxDelay)
		for name, values := range given {
			require.Contains(t, []string{"runs", "wait"}, name)
			require.Len(t, values, 1)
		}
		require.True(t, !given.Has("runs") || strings.HasSuffix(given.Get("runs"), fmt.Sprint(runs)))
	})
}
