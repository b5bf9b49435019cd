package outbox

import (
	"database/sql"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
)

func FuzzMetadataKeepsEveryByte(f *testing.F) {
	f.Add("type", "paid <\u2028> null")
	f.Add("\xff", "\x00")
	f.Fuzz(func(t *testing.T, name, value string) {
		m := lanemq.Message{Topic: "orders", Metadata: map[string]string{name: value, "other": name}}
		if m.Validate() == nil {
			text, binary := encodeMetadata(m.Metadata)
			got, err := decodeMetadata([]byte(text), binary)
			require.NoError(t, err)
			require.Equal(t, m.Metadata, got)
		}
	})
}

// Any program may insert a row.
func FuzzAMetadataColumnIsRefusedOrReadUnchanged(f *testing.F) {
	for _, seed := range []string{`{"a":"b"}`, `{"a":null}`, `null`, `{"a":1}`, `{"a":"\ud83d\uded2"}`, `{"a":"\ud83d"}`, `{"\udc00":""}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := decodeMetadata([]byte(text), nil)
		if err != nil {
			require.ErrorIs(t, err, lanemq.ErrInvalid)
			return
		}
		written := strings.Count(text, "\ufffd") + strings.Count(strings.ToLower(text), `\ufffd`)
		require.LessOrEqual(t, strings.Count(fmt.Sprint(got), "\ufffd"), written, "a character was replaced")
		stored, binary := encodeMetadata(got)
		again, err := decodeMetadata([]byte(stored), binary)
		require.NoError(t, err)
		require.True(t, maps.Equal(got, again))
	})
}

func FuzzADueTimeIsNeverBroughtForward(f *testing.F) {
	f.Add(int64(1_800_000_000_123_456_789), "1e300")
	f.Add(int64(1), "NaN")
	f.Fuzz(func(t *testing.T, nanos int64, delay string) {
		var got lanemq.Message
		want := time.Unix(0, max(nanos, 0))
		_, column := encodeDue(&lanemq.Message{DueAt: want}, sqldb.SQLite)
		if err := decodeDue(&got, delay, fmt.Sprint(column.(sql.NullFloat64).Float64)); err != nil {
			require.ErrorIs(t, err, lanemq.ErrInvalid)
			require.ErrorContains(t, err, "delay_seconds")
			return
		}
		require.GreaterOrEqual(t, got.Delay, time.Duration(0))
		require.WithinRange(t, got.DueAt, want, want.Add(time.Millisecond+time.Microsecond))
	})
}
