package broker_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
	"github.com/lanemq/lanemq/internal/wire"
)

const rootToken = "the-root-token-of-these-tests"

// guarded is a broker that authenticates, as root sees it.
type guarded struct {
	user
	addr string
}

// onEachGuarded is onEachKind with a root token. It checks that no token is logged.
func onEachGuarded(t *testing.T, test func(*testing.T, guarded)) {
	t.Parallel()
	for kind, start := range map[string]func(*testing.T, broker.Config) string{
		"one node": func(t *testing.T, cfg broker.Config) string {
			cfg.Dir = t.TempDir()
			return startNode(t, cfg).Addr()
		},
		"cluster": func(t *testing.T, cfg broker.Config) string {
			cfg.Stores = []string{testenv.Postgres(t)}
			first := startNode(t, cfg)
			startNode(t, cfg)
			return startNode(t, broker.Config{Proxy: []string{first.Addr()}, Logger: cfg.Logger}).Addr()
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var log output.Buffer
			t.Cleanup(func() { assert.NotRegexp(t, rootToken+"|lanemq_[A-Z2-7]{26}", log.String()) })
			g := guarded{addr: start(t, broker.Config{RootToken: rootToken, Logger: slog.New(slog.NewTextHandler(&log, nil))})}
			g.t = t
			g.user = g.with(rootToken)
			test(t, g)
		})
	}
}

func (g guarded) with(token string) user {
	client := brokertest.NewClient(g.t, lanemq.Config{Addrs: []string{g.addr}, Timeout: patience, Token: token})
	return user{client, must(client.NewProducer(lanemq.ProducerConfig{Group: "shop"})), g.t}
}

func (g guarded) token(name string, grants ...lanemq.Grant) string {
	return must(g.Admin().CreateUser(g.t.Context(), lanemq.User{Name: name, Grants: grants}))
}

// firstAnswer makes a call, or opens a stream, and returns the code of its first answer.
func firstAnswer(ctx context.Context, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, request proto.Message) wire.Code {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	desc := &grpc.StreamDesc{ClientStreams: method.IsStreamingClient(), ServerStreams: method.IsStreamingServer()}
	stream, err := conn.NewStream(ctx, desc, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		_ = stream.SendMsg(request) // RecvMsg has the cause
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	if err == nil {
		return wire.Code_CODE_UNSPECIFIED
	}
	return wire.AsError(err).GetCode()
}

func TestEveryCallTakesItsRight(t *testing.T) {
	const name = "lane://shop/orders"
	at, taker, id := &wire.Partition{Topic: name}, &wire.Taker{Group: "g", Runs: 1, RunLength: 1, TimeoutMs: 1000}, uuid.New()
	manage := func(group string, r *wire.ManageGroupRequest) proto.Message {
		r.Partition, r.Group = at, group
		return r
	}
	own := &wire.Filter{Mqtt: "site/7/+"}
	receipt := (&wire.Receipt{Partition: &wire.Partition{Topic: name, TopicId: 1}, Group: "g", Loan: id[:]}).Text()
	// Each names the users who get past the check. Those that change anything are made to fail after it.
	const admins, readers, anyone = "topic-admin domain-admin", "consumer topic-admin domain-admin", "publisher device stranger consumer topic-admin domain-admin"
	calls := []struct {
		request proto.Message
		allowed string
	}{
		{&wire.DescribeCallerRequest{}, anyone},
		{&wire.ListTopicsRequest{}, anyone},
		{&wire.ListDomainsRequest{}, anyone},
		{&wire.ListRoutesRequest{}, anyone},
		{&wire.LocateTopicRequest{Topic: name}, "publisher device " + readers},
		{&wire.DescribeDomainRequest{Domain: "shop"}, "publisher device " + readers},
		{&wire.DescribeDomainRequest{Domain: "shop~dev"}, ""},
		{&wire.DescribeTopicRequest{Topic: name}, "publisher " + readers},
		{&wire.DescribePartitionRequest{Partition: at}, "publisher " + readers},
		{&wire.ProduceRequest{Open: &wire.Open{Partition: at, Producer: id[:]}}, "publisher device " + admins},
		{&wire.ProduceRequest{Open: &wire.Open{Partition: &wire.Partition{Topic: "lane://shop~dev/orders"}, Producer: id[:]}}, ""},
		{&wire.CheckBackRequest{ProducerGroup: "?"}, "publisher device stranger " + admins},
		{&wire.ConsumeRequest{Attach: &wire.Attach{Partition: at, Group: "g"}}, readers},
		{&wire.ConsumeRequest{Attach: &wire.Attach{Partition: at, Group: "d", Config: &wire.GroupConfig{Filter: own}}}, "device " + readers},
		{&wire.ConsumeRequest{Attach: &wire.Attach{Partition: at, Group: "route:tap"}}, admins},
		{&wire.SubscribeRequest{Partition: at}, readers},
		{&wire.SubscribeRequest{Partition: at, Filter: own}, "device " + readers},
		{&wire.SubscribeRequest{Partition: at, Filter: &wire.Filter{Mqtt: "site/+/a"}, OnlyRetained: true}, readers},
		{&wire.SubscribeRequest{Partition: at, Filter: own, Unattended: true}, admins},
		{&wire.TakeRequest{Topic: name, Taker: taker}, readers},
		{&wire.AwaitRunRequest{Partition: at, Taker: taker}, readers},
		{&wire.LendRequest{Partition: at, Taker: taker}, readers},
		{&wire.SettleRequest{Receipt: receipt}, "device " + readers},
		{&wire.DescribeLanesRequest{Partition: at}, readers},
		{&wire.ListDeadRequest{Partition: at}, readers},
		{&wire.ListPausedKeysRequest{Partition: at}, readers},
		{&wire.TraceRequest{Partition: at, Term: "x"}, readers},
		{manage("g", &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Create{Create: &wire.GroupConfig{}}}), readers},
		{manage("none", &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Delete{}}), readers},
		{manage("none", &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Seek{Seek: &wire.Position{}}}), admins},
		{manage("none", &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Pause{Pause: &wire.Pause{}}}), admins},
		{manage("none", &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Resolve{Resolve: &wire.Resolve{}}}), admins},
		{&wire.ListHalvesRequest{Partition: at}, admins},
		{&wire.DecideHalfRequest{Partition: at}, admins},
		{&wire.SwapRecordRequest{Partition: at}, admins},
		{&wire.ListRecordsRequest{Partition: at}, admins},
		{&wire.CreateTopicRequest{Topic: name}, admins},
		{&wire.ConfigureTopicRequest{Topic: name}, admins},
		{&wire.DeleteTopicRequest{Topic: name}, admins},
		{&wire.PutRouteRequest{Route: &wire.Route{From: name, To: "lane://shop/audit"}}, "domain-admin"},
		{&wire.PutRouteRequest{Route: &wire.Route{From: name, To: "lane://other/loot"}}, ""},
		{&wire.DeleteRouteRequest{Name: "tap"}, ""},
		{&wire.ConfigureDomainRequest{Domain: "shop"}, "domain-admin"},
		{&wire.ConfigureDomainRequest{Domain: "shop", Settings: &wire.Settings{DomainRate: &wire.Rate{Bytes: 1 << 40}}}, ""},
		{&wire.DescribeClusterRequest{}, ""},
		{&wire.PutUserRequest{}, ""},
		{&wire.DeleteUserRequest{Name: "none"}, ""},
		{&wire.ListUsersRequest{}, ""},
	}

	onEachGuarded(t, func(t *testing.T, g guarded) {
		require.NoError(t, g.Admin().PutRoute(t.Context(), lanemq.Route{Name: "tap", From: name, To: "lane://audit/all"}))
		tokens := map[string]string{
			"publisher":    g.token("publisher", lanemq.Grant{Domain: "shop", Topics: "ord*", Publish: true}),
			"consumer":     g.token("consumer", lanemq.Grant{Domain: "shop", Topics: "*", Consume: true}),
			"device":       g.token("device", lanemq.Grant{Domain: "shop", Topics: "orders", Keys: "site/7/#", Publish: true, Consume: true}),
			"topic-admin":  g.token("topic-admin", lanemq.Grant{Domain: "shop", Topics: "orders", Admin: true}),
			"domain-admin": g.token("domain-admin", lanemq.Grant{Domain: "shop", Topics: "*", Admin: true}),
			"stranger":     g.token("stranger", lanemq.Grant{Domain: "other", Topics: "*", Admin: true}),
		}
		revoked := g.token("revoked", lanemq.Grant{Domain: "*", Topics: "*", Admin: true})
		require.NoError(t, g.Admin().DeleteUser(t.Context(), "revoked"))
		conn := must(link.Transport{}.Dial(g.addr, new(wire.Codec)))
		defer conn.Close()

		methods := map[protoreflect.FullName]protoreflect.MethodDescriptor{}
		for _, service := range []protoreflect.FullName{"lanemq.v1.AdminService", "lanemq.v1.BrokerService", "lanemq.v1.TakeService"} {
			all := must(protoregistry.GlobalFiles.FindDescriptorByName(service)).(protoreflect.ServiceDescriptor).Methods()
			for i := range all.Len() {
				methods[all.Get(i).Input().FullName()] = all.Get(i)
			}
		}
		tried := map[protoreflect.FullName]bool{proto.MessageName(&wire.DescribeBrokerRequest{}): true} // it is public
		for _, c := range calls {
			kind := proto.MessageName(c.request)
			tried[kind] = true
			answer := func(credentials wire.Credentials) wire.Code {
				return firstAnswer(credentials.Attach(t.Context()), conn, methods[kind], c.request)
			}
			// A proxy refuses a malformed name itself, so only a node can be asked this one.
			if _, malformed := c.request.(*wire.CheckBackRequest); malformed && strings.HasSuffix(t.Name(), "cluster") {
				continue
			}
			for _, token := range []string{"", "wrong", revoked} {
				assert.Equal(t, wire.Code_CODE_UNAUTHENTICATED, answer(wire.Credentials{Token: token}), "%s with the token %q", kind, token)
			}
			assert.Equal(t, wire.Code_CODE_DENIED, answer(wire.Credentials{Token: tokens["domain-admin"], User: "root"}), kind)
			for who, token := range tokens {
				for _, credentials := range []wire.Credentials{{Token: token}, {Token: rootToken, User: who}} {
					code, allowed := answer(credentials), strings.Contains(" "+c.allowed+" ", " "+who+" ")
					assert.Equal(t, !allowed, code == wire.Code_CODE_DENIED, "%s for %s: %v, on %v", kind, who, code, c.request)
					assert.NotContains(t, []wire.Code{wire.Code_CODE_UNAUTHENTICATED, wire.Code_CODE_UNAVAILABLE}, code, "%s for %s", kind, who)
				}
			}
		}
		for kind := range methods {
			assert.True(t, tried[kind], "the table lacks %s", kind)
		}
	})
}

func TestWildcardReaderGetsNothingFromOtherTopics(t *testing.T) {
	onEachGuarded(t, func(t *testing.T, g guarded) {
		send := func(suffix string) {
			g.send(lanemq.Message{Topic: "orders." + suffix, Key: "k", ID: suffix, Retain: true, Payload: []byte("x")})
		}
		send("secret")
		send("eu")
		u := g.with(g.token("eu",
			lanemq.Grant{Domain: "default", Topics: "orders.eu*", Consume: true}, lanemq.Grant{Domain: "default", Topics: "orders.secret", Publish: true}))
		deliveries, _ := u.read(lanemq.ConsumerConfig{Topic: "orders.*", Group: "g"})
		heard, _ := u.listen(lanemq.SubscriptionConfig{Topic: "orders.*"})
		send("secret")
		send("later")
		send("eu-later")
		for _, c := range []<-chan *lanemq.Delivery{deliveries, heard} {
			assert.ElementsMatch(t, []string{"eu", "eu-later"}, idsOf(take(t, c, 2)))
		}
		for _, name := range []string{"orders.secret", "orders.later"} {
			status := must(g.Admin().Topic(t.Context(), name))
			assert.Zero(t, len(status.Groups)+status.Subscribers, name)
		}
		assert.Len(t, must(u.Admin().Topics(t.Context())), 3)
	})
}

func TestRevokingEndsLiveStreams(t *testing.T) {
	onEachGuarded(t, func(t *testing.T, g guarded) {
		ctx, grant := t.Context(), lanemq.Grant{Domain: "default", Topics: topic, Publish: true, Consume: true}
		g.settled(topic)
		u := g.with(g.token("team", grant))
		deliveries, consumer := u.read(lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute})
		_, subscription := u.listen(lanemq.SubscriptionConfig{Topic: topic})

		// A change that leaves the right costs only a reconnect.
		require.NoError(t, g.Admin().UpdateUser(ctx, lanemq.User{Name: "team", Grants: []lanemq.Grant{grant, grant}}))
		u.send(in(0, 2, "0"), in(1, 2, "1"))
		take(t, deliveries, 2)

		grant.Consume = false
		require.NoError(t, g.Admin().UpdateUser(ctx, lanemq.User{Name: "team", Grants: []lanemq.Grant{grant}}))
		take(t, consumer.Done(), 1)
		take(t, subscription.Done(), 1)
		assert.ErrorIs(t, consumer.Close(), lanemq.ErrDenied)
		assert.ErrorContains(t, subscription.Close(), "user team may not consume from topic orders")
		u.send(in(0, 2, "2"))

		renewed := g.with(must(g.Admin().ReplaceToken(ctx, lanemq.User{Name: "team", Grants: []lanemq.Grant{grant}})))
		assert.ErrorIs(t, u.try(in(0, 2, "3")), lanemq.ErrUnauthenticated)
		renewed.send(in(0, 2, "4"))
		assert.EqualValues(t, 4, must(g.Admin().Topic(ctx, topic)).Stored)
		_, err := g.Admin().CreateUser(ctx, lanemq.User{Name: "team"})
		assert.ErrorIs(t, err, lanemq.ErrExists)
	})
}

func TestHalfIsOnlyItsOwnUsersToDecide(t *testing.T) {
	onEachGuarded(t, func(t *testing.T, g guarded) {
		grant := lanemq.Grant{Domain: "default", Topics: "*", Publish: true}
		g.settled(topic)
		owner, other := g.with(g.token("owner", grant)), g.with(g.token("other", grant))
		half := owner.prepare(in(0, 2, "left"), in(1, 2, "right"))
		require.ErrorIs(t, other.Rollback(t.Context(), half), lanemq.ErrDenied)

		// The other has a producer group of the same name, and is asked only about its own.
		other.answer(lanemq.VerdictRollback)
		other.prepare(in(0, 2, "own"), in(1, 2, "own"))
		g.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.Undecided == 2 && s.InDoubt == 2 })
		owner.answer(lanemq.VerdictCommit)
		assert.ElementsMatch(t, []string{"left", "right"}, g.drain(topic, "g"))
	})
}

func TestKeyLimitedUserPublishesOnlyItsKeys(t *testing.T) {
	onEachGuarded(t, func(t *testing.T, g guarded) {
		u := g.with(g.token("device", lanemq.Grant{Domain: "default", Topics: topic, Keys: "site/7/#", Publish: true, Consume: true}))
		acks, _ := u.Publish(t.Context(),
			lanemq.Message{Topic: topic, Key: "site/8/a", Retain: true}, lanemq.Message{Topic: topic}, lanemq.Message{Topic: topic, Key: "site/7/a", ID: "own"})
		assert.ErrorContains(t, acks[0].Err, `may not publish the key "site/8/a"`)
		assert.ErrorIs(t, acks[1].Err, lanemq.ErrDenied)
		assert.Equal(t, []string{"own"}, g.drain(topic, "all"))

		// A filter that it may use does not get it into a group that has another.
		_, err := u.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "all", Filter: lanemq.Filter{MQTT: "site/7/#"}},
			func(context.Context, *lanemq.Delivery) error { return nil })
		assert.ErrorIs(t, err, lanemq.ErrExists)
	})
}

func TestNodeRefusesToBeOpenByMistake(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	open := startNode(t, broker.Config{Dir: t.TempDir()})
	for cause, cfg := range map[string]broker.Config{
		"is not on loopback":               {Dir: dir, Listen: ":0"},
		"the broker does not authenticate": {Proxy: []string{open.Addr()}, Listen: ":0"},
		"20 to 256 random characters":      {Dir: dir, RootToken: "short"},
	} {
		_, err := broker.Start(ctx, cfg)
		assert.ErrorContains(t, err, cause)
	}
	_, err := connect(t, open.Addr()).Admin().CreateUser(ctx, lanemq.User{Name: "a"})
	assert.ErrorContains(t, err, "root token")

	node := startNode(t, broker.Config{Dir: dir, RootToken: rootToken})
	token := must(guarded{user{t: t}, node.Addr()}.with(rootToken).Admin().CreateUser(ctx, lanemq.User{Name: "somebody"}))
	require.NoError(t, node.Close())
	_, err = broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	assert.ErrorContains(t, err, "the store has users")
	var stored []byte
	for _, name := range must(filepath.Glob(filepath.Join(dir, "*.*"))) {
		stored = append(stored, must(os.ReadFile(name))...)
	}
	assert.True(t, bytes.Contains(stored, []byte("somebody")) && !bytes.Contains(stored, []byte(token)) && !bytes.Contains(stored, []byte(rootToken)))

	again := startNode(t, broker.Config{Dir: dir, RootToken: rootToken + "-changed"})
	assert.Equal(t, "somebody", must(guarded{user{t: t}, again.Addr()}.with(token).Admin().Identity(ctx)).Name)
}
