package broker_test

import (
	"crypto/tls"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/certs"
	"github.com/lanemq/lanemq/internal/certs/certtest"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/wire"
)

func mutualTLS(files certs.Files) broker.TLSConfig {
	return broker.TLSConfig{CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA, Mutual: true}
}

// shakesHands makes one new connection.
func shakesHands(t *testing.T, addr string, cfg *tls.Config) bool {
	var transport link.Transport
	if cfg != nil {
		transport.TLS = cfg.Clone
	}
	conn := must(transport.Dial(addr, new(wire.Codec)))
	defer conn.Close()
	_, err := wire.NewAdminServiceClient(conn).DescribeBroker(t.Context(), &wire.DescribeBrokerRequest{})
	return err == nil
}

func TestClusterRunsOnMutualTLS(t *testing.T) {
	t.Parallel()
	files := certtest.New(t)
	cfg := broker.Config{Stores: []string{testenv.Postgres(t)}, RootToken: rootToken, TLS: mutualTLS(files)}
	first := startNode(t, cfg)
	startNode(t, cfg)
	proxy := startNode(t, broker.Config{Proxy: []string{first.Addr()}, TLS: mutualTLS(files)})
	direct := brokertest.NewClient(t, lanemq.Config{Addrs: []string{proxy.Addr()}, Timeout: patience, Token: rootToken, TLS: certtest.Client(t, files)})
	u := user{direct, must(direct.NewProducer(lanemq.ProducerConfig{Group: "shop"})), t}
	u.settled(topic)
	require.NoError(t, u.Admin().PutRoute(t.Context(), lanemq.Route{Name: "tap", From: topic, To: "audit"}))
	u.exercise(2)

	// This one is forwarded from node to node.
	within := must(first.NewClient(lanemq.Config{Token: rootToken}))
	defer within.Close()
	user{Client: within, t: t}.awaitTopic("audit", func(s lanemq.TopicStatus) bool { return s.Stored == 4 })
	assert.EqualValues(t, 4, must(within.Admin().Topic(t.Context(), topic)).Stored)

	stranger := certtest.New(t)
	for _, node := range []*broker.Node{first, proxy} {
		assert.False(t, shakesHands(t, node.Addr(), nil))
		assert.False(t, shakesHands(t, node.Addr(), certtest.Client(t, certs.Files{CA: files.CA})))
		assert.False(t, shakesHands(t, node.Addr(), certtest.Client(t, certs.Files{CA: files.CA, Cert: stranger.Cert, Key: stranger.Key})))
	}
}

func TestCertificatesAreReplacedWhileTheNodeRuns(t *testing.T) {
	t.Parallel()
	files := certtest.New(t)
	addr, old := startNode(t, broker.Config{Dir: t.TempDir(), TLS: mutualTLS(files)}).Addr(), certtest.Client(t, files)
	require.NoError(t, os.WriteFile(files.Key, []byte("half written"), 0o600))
	assert.True(t, shakesHands(t, addr, old))
	_, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), TLS: mutualTLS(files)})
	assert.ErrorContains(t, err, "key.pem")

	certtest.Renew(t, files)
	assert.True(t, shakesHands(t, addr, certtest.Client(t, files)))
	assert.False(t, shakesHands(t, addr, old))
}
