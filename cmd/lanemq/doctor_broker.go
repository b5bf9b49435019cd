package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/diagnosis"
	"github.com/lanemq/lanemq/internal/wire"
)

// renewWithin is how soon a certificate must end to get a warning.
const renewWithin = 14 * 24 * time.Hour

// brokerExam looks at a running broker as a client does.
type brokerExam struct {
	diagnosis.Report
	flags *clientFlags
	admin *lanemq.Admin

	mu sync.Mutex
	// firstToEnd is among the chains of the nodes that were reached, and the client's own.
	firstToEnd *x509.Certificate
}

func examineBroker(ctx context.Context, flags *clientFlags) []diagnosis.Finding {
	e := &brokerExam{Report: diagnosis.Report{Subject: "broker " + flags.addrs}, flags: flags}
	client, err := e.newClient()
	if err != nil {
		e.Fail("connection", err.Error(), "correct --addr, or the flags for the token and TLS")
		return e.Findings
	}
	defer client.Close()
	e.admin = client.Admin()
	user, err := e.admin.Identity(ctx)
	if err != nil {
		check := "connection"
		if errors.Is(err, lanemq.ErrUnauthenticated) {
			check = "authentication"
		}
		e.Fail(check, err.Error(), e.advice(err))
		return e.Findings
	}
	e.Pass("connection", "it answers")
	addrs := append(splitAddrs(flags.addrs), e.cluster(ctx)...)
	e.topics(ctx)
	e.domains(ctx)
	e.halves(ctx)
	// Last, when the most nodes have shown their certificates.
	judgeExposure(&e.Report, addrs, user.Name, flags.credentials.wantsTLS())
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.firstToEnd != nil {
		judgeCertificate(&e.Report, e.firstToEnd, time.Now())
	}
	return e.Findings
}

func (e *brokerExam) newClient() (_ *lanemq.Client, err error) {
	cfg := lanemq.Config{Addrs: splitAddrs(e.flags.addrs), Timeout: e.flags.timeout}
	if cfg.Token, err = e.flags.credentials.token.read(); err != nil {
		return nil, err
	}
	if cfg.TLS, err = e.flags.credentials.tlsConfig(); err != nil {
		return nil, err
	}
	if cfg.TLS != nil {
		for _, own := range cfg.TLS.Certificates {
			e.see(own.Leaf)
		}
		cfg.TLS.VerifyConnection = func(state tls.ConnectionState) error {
			e.see(state.VerifiedChains[0]...)
			return nil
		}
	}
	return lanemq.NewClient(cfg)
}

func (e *brokerExam) see(chain ...*x509.Certificate) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range chain {
		if c != nil && (e.firstToEnd == nil || c.NotAfter.Before(e.firstToEnd.NotAfter)) {
			e.firstToEnd = c
		}
	}
}

func (e *brokerExam) advice(err error) string {
	if advice := e.flags.advice(err); advice != "" {
		return advice
	}
	return "look at lanemq cluster status and the nodes' logs"
}

// answered reports a question that failed. A lack of rights is no fault of the broker's.
func (e *brokerExam) answered(check string, err error) bool {
	if errors.Is(err, lanemq.ErrDenied) {
		e.Warn(check, "not checked: "+err.Error(), "run it again with an administrator's token")
	} else if err != nil {
		e.Fail(check, err.Error(), "look at lanemq cluster status and the nodes' logs")
	}
	return err == nil
}

// cluster returns the nodes' addresses.
func (e *brokerExam) cluster(ctx context.Context) (addrs []string) {
	status, err := e.admin.Cluster(ctx)
	if !e.answered("stores", err) {
		return nil
	}
	for _, store := range status.Stores {
		if store.Problem != "" {
			e.Fail("stores", fmt.Sprintf("%s %s: %s", shortID(store.ID), store.Name, store.Problem),
				"see that every node has its --store, and check it with lanemq doctor --store URL")
		} else {
			e.Pass("stores", fmt.Sprintf("%s: an acked message is on %s", store.Name, counted(int64(store.Copies), "server")))
		}
	}
	for _, node := range status.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

func (e *brokerExam) topics(ctx context.Context) {
	topics, err := e.admin.Topics(ctx)
	if !e.answered("partitions", err) {
		return
	}
	var total int
	var unowned, eventual []string
	for _, topic := range topics {
		total += len(topic.Partitions)
		for i, p := range topic.Partitions {
			if p.Node == uuid.Nil {
				unowned = append(unowned, partitionName(topic.Name, i))
			}
		}
		if topic.Settings.Consistency == lanemq.Eventual {
			eventual = append(eventual, topic.Name)
		}
	}
	if len(unowned) > 0 {
		e.Fail("partitions", "without a primary: "+someOf(unowned), "if that lasts longer than a failover, look at lanemq cluster status and the nodes' logs")
	} else {
		e.Pass("partitions", partitions(total)+", 0 without a primary")
	}
	e.judgeEventual("topic", eventual)
}

func partitionName(topic string, index int) string { return fmt.Sprintf("%s[%d]", topic, index) }

func (e *brokerExam) domains(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.flags.timeout)
	defer cancel()
	names, err := e.admin.Domains(ctx)
	var eventual []string
	for i := 0; i < len(names) && err == nil; i++ {
		var domain lanemq.DomainInfo
		if domain, err = e.admin.Domain(ctx, names[i]); domain.Effective.Consistency == lanemq.Eventual {
			eventual = append(eventual, names[i])
		}
	}
	if e.judgeEventual("domain", eventual); e.answered("consistency", err) && len(eventual) == 0 {
		e.Pass("consistency", "no domain is eventual")
	}
}

func (e *brokerExam) judgeEventual(kind string, names []string) {
	if len(names) > 0 {
		e.Warn("consistency", fmt.Sprintf("eventual %ss, whose acked messages a crash can lose: %s", kind, someOf(names)),
			"unless that is meant, run lanemq "+kind+" set NAME --consistency strong")
	}
}

// halves asks every partition, so it also finds those that have a primary and do not work.
func (e *brokerExam) halves(ctx context.Context) {
	page, err := e.admin.Halves(ctx, lanemq.HalvesQuery{Limit: wire.MaxListed})
	if !e.answered("halves", err) {
		return
	}
	var silent []string
	var cause error
	for _, p := range page.Unsearched {
		if errors.Is(p.Err, lanemq.ErrDenied) {
			err = p.Err
		} else {
			silent, cause = append(silent, partitionName(p.Topic, p.Index)), p.Err
		}
	}
	if e.answered("halves", err); cause != nil {
		e.Fail("partitions", fmt.Sprintf("unavailable: %s: %v", someOf(silent), cause),
			"look at lanemq cluster status and the primary's log; a corrupt partition needs a backup")
	}
	inDoubt := slices.DeleteFunc(page.Halves, func(h lanemq.UndecidedHalf) bool { return !h.InDoubt })
	if len(inDoubt) == 0 {
		if len(page.Unsearched) == 0 {
			e.Pass("halves", "none is in doubt")
		}
		return
	}
	count, oldest := fmt.Sprint(len(inDoubt)), inDoubt[0]
	if page.Next != "" {
		count = "at least " + count
	}
	advice := "start a producer of that group, or see why it answers unknown; lanemq halves list shows them all"
	if oldest.Restored {
		advice = "it comes from a backup: look for the transaction in your database, and run lanemq halves commit or rollback"
	}
	e.Warn("halves", fmt.Sprintf("%s in doubt; the oldest, of producer group %s, has blocked a lane of %s for %v",
		count, oldest.ProducerGroup, oldest.Topic, oldest.Age.Round(time.Second)), advice)
}

// judgeExposure takes the addresses that were asked and those that nodes advertise.
func judgeExposure(r *diagnosis.Report, addrs []string, user string, secure bool) {
	exposed := slices.ContainsFunc(addrs, func(addr string) bool {
		host, _, _ := net.SplitHostPort(addr)
		return host != "localhost" && !net.ParseIP(host).IsLoopback()
	})
	switch {
	case user != "":
		r.Pass("authentication", "on; this is the user "+user)
	case exposed:
		r.Warn("authentication", "off beyond loopback: whoever reaches the broker may do anything", "give the nodes --root-token-file in place of --allow-anonymous")
	default:
		r.Pass("authentication", "off, on loopback")
	}
	switch {
	case secure:
		r.Pass("TLS", "on")
	case exposed:
		r.Warn("TLS", "off beyond loopback: tokens and messages can be read on the network", "give the nodes --tls-cert and --tls-key")
	default:
		r.Pass("TLS", "off, on loopback")
	}
}

func judgeCertificate(r *diagnosis.Report, c *x509.Certificate, now time.Time) {
	const advice = "replace the certificate's files; nodes read them again with no restart"
	found := fmt.Sprintf("the first to end is that of %q, at %s", c.Subject, c.NotAfter.UTC().Format(time.RFC3339))
	switch left := c.NotAfter.Sub(now); {
	case left < 0:
		r.Fail("certificates", found, advice)
	case left < renewWithin:
		r.Warn("certificates", found, advice)
	default:
		r.Pass("certificates", found)
	}
}
