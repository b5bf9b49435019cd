// Package origins keeps web pages from using a visitor's browser to reach a node.
package origins

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// The refusals of a [Guard].
var (
	// ErrCrossOrigin is for a page of another origin.
	ErrCrossOrigin = errors.New("a page of another origin may not send this request")
	// ErrHost is for DNS rebinding. A site can point its own name at the node, and
	// is then of the same origin. It cannot do that with an address.
	ErrHost = errors.New("a browser may reach the node only by IP address, as localhost, or at a trusted origin")
)

// Guard checks requests. It is safe for concurrent use.
type Guard struct {
	protection http.CrossOriginProtection
	trusted    []string
	hosts      []string // the names in trusted
}

// New returns a guard that trusts origins such as "https://ops.example.com".
func New(trusted []string) (*Guard, error) {
	g := &Guard{trusted: slices.Clone(trusted)}
	for _, origin := range trusted {
		if err := g.protection.AddTrustedOrigin(origin); err != nil {
			return nil, err
		}
		_, host, _ := strings.Cut(origin, "://")
		g.hosts = append(g.hosts, hostname(host))
	}
	return g, nil
}

// CheckAPI is for routes that change or tell something only on a POST. Browsers send
// Origin with each, so programs, which send none, may use any name for the node.
func (g *Guard) CheckAPI(r *http.Request) error {
	if g.protection.Check(r) != nil {
		return ErrCrossOrigin
	}
	origin := r.Header.Get("Origin")
	if r.Method == http.MethodPost && origin != "" && !slices.Contains(g.trusted, origin) && !isFixed(hostname(r.Host)) {
		return ErrHost
	}
	return nil
}

// CheckPage is for routes whose GET tells something too. Nothing marks a
// browser's GET to its own origin, so every request needs a known name.
func (g *Guard) CheckPage(r *http.Request) error {
	if host := hostname(r.Host); !isFixed(host) && !slices.Contains(g.hosts, host) {
		return ErrHost
	}
	if g.protection.Check(r) != nil {
		return ErrCrossOrigin
	}
	return nil
}

func hostname(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }

// isFixed reports whether no DNS server has a say in what host means.
func isFixed(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost"
}
