package outbox

import (
	"bytes"
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/jsonl"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxRowBytes is more than any valid row has. A larger one is parked unread.
	maxRowBytes = 5 << 20
	// rowOverheadBytes makes tiny rows count against the relay's memory too.
	rowOverheadBytes = 256
)

const insertColumns = "uuid, topic, key, sub_key, message_id, dedup_id, metadata, binary_metadata, payload, delay_seconds, due_at, retain"

// appendRow appends m's values for insertColumns.
func appendRow(args []any, m *lanemq.Message, dialect sqldb.Dialect) []any {
	text, binary := encodeMetadata(m.Metadata)
	delay, dueAt := encodeDue(m, dialect)
	// UUIDv7s rise, so an inbox's index grows at its end.
	return append(args, uuid.Must(uuid.NewV7()).String(), m.Topic, orNull(m.Key), orNull(m.SubKey),
		orNull(m.ID), orNull(m.DedupID), orNull(text), binary, m.Payload, delay, dueAt, sql.NullBool{Bool: true, Valid: m.Retain})
}

func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }

// encodeMetadata gives JSON, which an operator can read, unless that would change a byte.
func encodeMetadata(metadata map[string]string) (text string, binary []byte) {
	if len(metadata) == 0 {
		return "", nil
	}
	for name, value := range metadata {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return "", wire.AppendMessage(nil, "", "", "", metadata, nil)
		}
	}
	encoded, _ := json.Marshal(metadata) // cannot fail on strings
	return string(encoded), nil
}

// row is a message and its place in the table.
type row struct {
	position int64
	size     int
	message  lanemq.Message
	// invalid is why the row must be parked.
	invalid error
	// released means that it no longer counts against the relay's memory.
	released bool
}

// scanRow reads a result of readPage. Only the database's failures are errors:
// whatever a column holds must not fail the other rows.
func scanRow(result sqldb.Row) (*row, error) {
	var (
		r                        row
		id, delay, dueAt, retain string
		metadata, binaryMetadata []byte
		waited                   float64
		m                        = &r.message
	)
	err := result.Scan(&r.position, &r.size, &id, &m.Topic, &m.Key, &m.SubKey, &m.ID, &m.DedupID,
		&metadata, &binaryMetadata, &m.Payload, &delay, &dueAt, &retain, &waited)
	if err != nil {
		return nil, err
	}
	if r.size > maxRowBytes {
		r.invalid = fmt.Errorf("%w: the row has %d bytes; the limit on a payload is %d", lanemq.ErrTooLarge, r.size, lanemq.MaxPayloadBytes)
		return &r, nil
	}
	m.ID, m.DedupID = cmp.Or(m.ID, id), cmp.Or(m.DedupID, id)
	if id == "" {
		r.invalid = invalidf("the column uuid is empty")
	} else if m.Metadata, r.invalid = decodeMetadata(metadata, binaryMetadata); r.invalid == nil {
		r.invalid = cmp.Or(decodeDue(m, delay, dueAt), decodeRetain(m, retain), m.Validate())
	}
	m.Delay = max(m.Delay-toAge(waited), 0)
	m.Topic = wire.ShortTopic(m.Topic)
	return &r, nil
}

// decodeRetain takes text, because a column of SQLite may hold anything.
func decodeRetain(m *lanemq.Message, text string) (err error) {
	if m.Retain, err = strconv.ParseBool(cmp.Or(text, "false")); err != nil {
		return invalidf("the column retain has %.64q, which is neither true nor false", text)
	}
	return nil
}

func decodeMetadata(text, binary []byte) (metadata map[string]string, err error) {
	switch {
	case len(text) > 0 && len(binary) > 0:
		return nil, invalidf("the columns metadata and binary_metadata are both set")
	case len(binary) > 0:
		view, refusal := wire.ViewMessage(binary)
		if refusal != nil {
			return nil, invalidf("the column binary_metadata is for Outbox.Add alone")
		}
		return view.Metadata(), nil
	case len(text) == 0:
		return nil, nil
	case !utf8.Valid(text):
		return nil, invalidf("the column metadata is not UTF-8")
	}
	if err := json.Unmarshal(text, &metadata); err != nil {
		return nil, invalidf("the column metadata must be a JSON object of strings: %s", err)
	}
	if bytes.Contains(text, []byte(`\u`)) && jsonl.HasLoneSurrogate(text) {
		return nil, invalidf("the column metadata has half of a surrogate pair")
	}
	// A null has been read as an empty string.
	var nullable map[string]*string
	if bytes.Contains(text, []byte("null")) && json.Unmarshal(text, &nullable) == nil {
		for name, value := range nullable {
			if value == nil {
				return nil, invalidf("the column metadata must be a JSON object of strings: %.64q is null", name)
			}
		}
	}
	return metadata, nil
}
