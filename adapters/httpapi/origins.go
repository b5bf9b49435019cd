package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
)

// origins keeps web pages from using a visitor's browser to reach the node.
type origins struct {
	protection http.CrossOriginProtection
	trusted    []string
}

func newOrigins(trusted []string) (*origins, error) {
	o := &origins{trusted: slices.Clone(trusted)}
	for _, origin := range trusted {
		if err := o.protection.AddTrustedOrigin(origin); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (o *origins) check(r *http.Request) error {
	if o.protection.Check(r) != nil {
		return problemf(forbidden, "a page of another origin may not use the API")
	}
	// A site can point its own name at the node, and is then of the same origin.
	// It cannot do that with an address. Browsers send Origin with every POST.
	origin := r.Header.Get("Origin")
	if r.Method != http.MethodPost || origin == "" || slices.Contains(o.trusted, origin) {
		return nil
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(host); err != nil && host != "localhost" {
		return problemf(forbidden, "a page may use the API only by IP address, as localhost, or from a trusted origin")
	}
	return nil
}
