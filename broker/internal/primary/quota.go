package primary

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxShared is how many accounts a node tells the others of: the largest.
const maxShared = 1000

// ledger sums the usage of the node's partitions, for each quota that has more than one.
//
// Partitions check a quota each under its own lock, and nodes hear of each other's
// usage with their leases' renewals. So a shared quota can be passed by what
// arrives in that time, and no publish waits for another partition.
type ledger struct {
	mu       sync.Mutex
	accounts map[string]*account
}

// account is for a domain, or for a topic by its full name.
type account struct {
	name            string
	holders         int // guarded by the ledger's lock
	messages, bytes atomic.Int64
}

func (a *account) add(u partition.Usage) {
	a.messages.Add(u.Messages)
	a.bytes.Add(u.Bytes)
}

func (a *account) usage() catalog.Usage {
	return catalog.Usage{Messages: a.messages.Load(), Bytes: a.bytes.Load()}
}

func (l *ledger) open(name string) *account {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts == nil {
		l.accounts = map[string]*account{}
	}
	if l.accounts[name] == nil {
		l.accounts[name] = &account{name: name}
	}
	l.accounts[name].holders++
	return l.accounts[name]
}

func (l *ledger) close(a *account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.holders--; a.holders == 0 {
		delete(l.accounts, a.name)
	}
}

// Usage returns the node's part of the quotas that it may share with others.
func (s *Set) Usage() map[string]catalog.Usage {
	usage := map[string]catalog.Usage{}
	s.ledger.mu.Lock()
	for name, a := range s.ledger.accounts {
		if u := a.usage(); u.Messages > 0 {
			usage[name] = u
		}
	}
	s.ledger.mu.Unlock()
	if len(usage) > maxShared {
		largest := slices.SortedFunc(maps.Keys(usage), func(a, b string) int { return cmp.Compare(usage[b].Bytes, usage[a].Bytes) })
		for _, name := range largest[maxShared:] {
			delete(usage, name)
		}
	}
	return usage
}

// quota is one that a primary's messages count towards.
type quota struct {
	of    string
	limit *wire.Quota
	// account is nil if the partition has the quota to itself.
	account *account
}

func isQuota(q *wire.Quota) bool { return q.GetMessages() > 0 || q.GetBytes() > 0 }

// openAccounts, like the methods below, is called under p.mu.
func (p *Primary) openAccounts() {
	p.closeAccounts()
	topic, domain := p.partition.Topic, wire.DomainOf(p.partition.Topic)
	if limit := p.settings.GetTopicQuota(); isQuota(limit) {
		q := quota{of: "topic " + wire.ShortTopic(topic), limit: limit}
		if p.partition.Routing.Partitions > 1 {
			q.account = p.set.ledger.open(topic)
		}
		p.quotas = append(p.quotas, q)
	}
	if limit := p.settings.GetDomainQuota(); isQuota(limit) {
		p.quotas = append(p.quotas, quota{of: "domain " + domain, limit: limit, account: p.set.ledger.open(domain)})
	}
}

func (p *Primary) closeAccounts() {
	p.book(partition.Usage{})
	for _, q := range p.quotas {
		if q.account != nil {
			p.set.ledger.close(q.account)
		}
	}
	p.quotas = nil
}

// book makes usage the partition's part of its accounts.
func (p *Primary) book(usage partition.Usage) {
	for i := 0; i < len(p.quotas) && usage != p.booked; i++ {
		if a := p.quotas[i].account; a != nil {
			a.add(usage.Minus(p.booked))
		}
	}
	p.booked = usage
}

func (p *Primary) currentQuotas(own partition.Usage) []partition.Quota {
	p.book(own)
	quotas := make([]partition.Quota, len(p.quotas))
	for i, q := range p.quotas {
		quotas[i] = partition.Quota{Of: q.of, Limit: partition.Usage{Messages: q.limit.GetMessages(), Bytes: q.limit.GetBytes()}, Used: own}
		if a := q.account; a != nil {
			quotas[i].Used = partition.Usage(a.usage()).Plus(partition.Usage(p.set.owner.UsageElsewhere(a.name)))
		}
	}
	return quotas
}
