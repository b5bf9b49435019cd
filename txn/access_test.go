package txn_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

const rootToken = "the-root-token-of-these-tests"

var shopUser = lanemq.User{Name: "shop", Grants: []lanemq.Grant{{Domain: "default", Topics: topic, Publish: true}}}

// guarded is a broker that authenticates, as root sees it, and a client of its user shop.
func guarded(t *testing.T, log *slog.Logger) (got received, shop *lanemq.Client) {
	cfg := asksAtOnce
	cfg.RootToken = rootToken
	addrs := []string{brokertest.Start(t, cfg).Addr()}
	got = receiveWith(t, brokertest.NewClient(t, lanemq.Config{Addrs: addrs, Token: rootToken}), topic)
	token, err := got.client.Admin().CreateUser(t.Context(), shopUser)
	require.NoError(t, err)
	return got, brokertest.NewClient(t, lanemq.Config{Addrs: addrs, Token: token, Logger: log})
}

func TestARefusedUsersTransactionRunsOnceAndRollsBack(t *testing.T) {
	got, shop := guarded(t, nil)
	d, admin := sqltest.New(t, sqltest.SQLite), got.client.Admin()
	s := start(t, shop, d, txn.Config{})
	require.NoError(t, s.run(t.Context(), place("1")))
	assert.Equal(t, "1", got.next())

	refused := func(want error, reason string) {
		runs := 0
		err := s.run(t.Context(), place("2").then(func(context.Context, sqltest.Tx, *txn.Messages) error {
			runs++
			return nil
		}))
		require.ErrorIs(t, err, txn.ErrRolledBack)
		require.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, reason)
		assert.Equal(t, 1, runs)
	}
	require.NoError(t, admin.UpdateUser(t.Context(), lanemq.User{Name: "shop"}))
	refused(lanemq.ErrDenied, "user shop may not")
	require.NoError(t, admin.DeleteUser(t.Context(), "shop"))
	refused(lanemq.ErrUnauthenticated, "revoked")
	assert.Equal(t, 1, d.Int(countOrders))
	got.exactly()
}

func TestATokenRevokedBetweenTheTwoCommitsLosesNothing(t *testing.T) {
	logged := make(logLines, 16)
	got, shop := guarded(t, slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelError})))
	d := sqltest.New(t, sqltest.SQLite)
	var renewed string
	old := start(t, shop, d, txn.Config{AfterPrepare: func(ctx context.Context, _ uuid.UUID) (err error) {
		renewed, err = got.client.Admin().ReplaceToken(ctx, shopUser)
		return err
	}})
	require.NoError(t, old.run(t.Context(), place("1")))
	assert.Regexp(t, "refuses the checker.*revoked", sqltest.Next(t, logged))
	require.ErrorIs(t, old.close(), lanemq.ErrUnauthenticated)

	start(t, shop.WithToken(renewed), d, txn.Config{})
	got.exactly("1")
}
