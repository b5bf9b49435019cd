package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/wire"
)

func isStable[T any](t *testing.T, value []byte) {
	first, err := decode[T](Entry{Key: "k", Value: value})
	if err != nil {
		require.ErrorContains(t, err, `the catalog's entry "k"`)
		return
	}
	stored := encode(first)
	second, err := decode[T](Entry{Value: stored})
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(encode(second)))
}

// Nodes read an entry, change it and swap it back.
func FuzzAnEntryIsRefusedOrSurvivesBeingStoredAgain(f *testing.F) {
	settings := Settings{&wire.Settings{TtlMs: 5, Groups: []*wire.DeclaredGroup{{Name: "g"}}}}
	f.Add(encode(Topic{Partitions: []Placement{{ID: 1}}, Settings: settings}))
	f.Add(encode(User{TokenHash: []byte{1}, Profile: Profile{&wire.User{Name: "ops"}}}))
	f.Add(encode(Node{Addr: "127.0.0.1:1"}))
	f.Add([]byte(`{"format":2,"value":null}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		isStable[Topic](t, value)
		isStable[Domain](t, value)
		isStable[User](t, value)
		isStable[Node](t, value)
		isStable[Route](t, value)
		isStable[Identity](t, value)
	})
}
