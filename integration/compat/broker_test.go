package compat

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

const discarded = "discarding the dedup index"

func TestADataFolderOpensWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		log := &messageLog{}
		opened{node: start(t, broker.Config{Dir: f.folder(t), Logger: slog.New(log)})}.check(t)
		// A later layout may start its index afresh.
		if f == latest(t) {
			assert.NotContains(t, log.String(), discarded)
		}
	})
}

func TestAPostgreSQLStoreOpensWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		db := f.store(t)
		run(t, db, "CREATE TABLE public.marks AS SELECT id FROM lanemq_broker.window_marks WHERE NOT retired")
		opened{node: start(t, broker.Config{Stores: []string{db.URL}}), restored: true}.check(t)
		if f == latest(t) {
			assert.Equal(t, db.Int("SELECT count(*) FROM public.marks"),
				db.Int("SELECT count(*) FROM public.marks JOIN lanemq_broker.window_marks USING (id) WHERE NOT retired"),
				"the dedup index was cleared, and not read")
		}
	})
}

// Its date also shows that the fixtures do not age.
func TestAnExportImportsWholeOnADayFarAhead(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		db := sqltest.New(t, sqltest.Postgres)
		setClock(t, db, writtenAt.AddDate(-1, 0, 0))
		into := broker.Storage{Stores: []string{db.URL}}
		summary, err := broker.Import(t.Context(), broker.ImportConfig{Storage: into}, bytes.NewReader(f.read(t, exportFile)))
		require.NoError(t, err)
		assert.Empty(t, summary.Damaged)
		opened{node: start(t, broker.Config{Stores: into.Stores}), restored: true}.check(t)
	})
}

func TestAStoreThatLayForTenYearsLosesOnlyWhatHadAnEnd(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		db := f.store(t)
		setClock(t, db, writtenAt.AddDate(10, 0, 0))
		opened{node: start(t, broker.Config{Stores: []string{db.URL}}), restored: true, aged: true}.check(t)
	})
}

// messageLog keeps the messages of a node's warnings and errors.
type messageLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *messageLog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (l *messageLog) WithAttrs([]slog.Attr) slog.Handler { return l }
func (l *messageLog) WithGroup(string) slog.Handler      { return l }

func (l *messageLog) Handle(_ context.Context, r slog.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.WriteString(r.Message + "\n")
	return nil
}

func (l *messageLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
