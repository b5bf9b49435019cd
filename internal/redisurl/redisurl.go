// Package redisurl turns a URL into a client of one Redis server, of a primary
// that Sentinels watch, or of a Cluster:
//
//	redis://[user:password@]host[:6379][/database]
//	redis+sentinel://[user:password@]host[:26379][,host...]/primary[/database]
//	redis+cluster://[user:password@]host[:6379][,host...]
//
// With rediss in place of redis, connections use TLS. The user and password are
// the data servers'. The parameters are:
//
//	sentinel_username, sentinel_password   for Sentinels that ask for them
//	tls_ca                                 a PEM file, in place of the system's authorities
//	tls_cert, tls_key                      PEM files, for a server that asks for a certificate
package redisurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// poolSize is the most connections to each server, which runs one command at a time.
	poolSize    = 8
	dialTimeout = 2 * time.Second
	// replyTimeout is when a command is sent again, on another connection.
	replyTimeout = 3 * time.Second
)

type topology string

const (
	single   topology = ""
	sentinel topology = "+sentinel"
	cluster  topology = "+cluster"
)

var schemes = map[string]topology{
	"redis": single, "redis+sentinel": sentinel, "redis+cluster": cluster,
	"rediss": single, "rediss+sentinel": sentinel, "rediss+cluster": cluster,
}

// Config is a URL that has been checked.
type Config struct {
	name     string
	topology topology
	options  redis.UniversalOptions
}

// Matches reports whether the URL has one of this package's schemes.
func Matches(url string) bool {
	scheme, _, found := strings.Cut(url, "://")
	_, known := schemes[scheme]
	return found && known
}

// Parse checks a URL, and reads the files that it names. Its errors quote
// nothing from the URL, any part of which may be a misplaced password.
func Parse(url string) (*Config, error) {
	c, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL is not valid: %w", err)
	}
	return c, nil
}

// parse does without url.Parse, which does not take every list of hosts.
func parse(text string) (*Config, error) {
	if !Matches(text) {
		return nil, errors.New("it must begin with redis://, redis+sentinel:// or redis+cluster://, or with rediss for TLS")
	}
	scheme, rest, _ := strings.Cut(text, "://")
	c := &Config{topology: schemes[scheme]}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	if strings.Count(hosts, "@") > 1 || strings.Contains(path+query, "@") {
		return nil, errors.New("write @ as %40, / as %2F and ? as %3F in a user or a password")
	}
	var userErr, passwordErr error
	if credentials, after, found := strings.Cut(hosts, "@"); found {
		user, password, _ := strings.Cut(credentials, ":")
		c.options.Username, userErr = url.PathUnescape(user)
		c.options.Password, passwordErr = url.PathUnescape(password)
		hosts = after
	}
	parameters, queryErr := url.ParseQuery(query)
	if cmp.Or(userErr, passwordErr, queryErr) != nil {
		return nil, errors.New("write % as %25, and in a parameter ; as %3B")
	}
	if strings.HasPrefix(scheme, "rediss") {
		c.options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if err := cmp.Or(c.setHosts(hosts), c.setPath(path), c.setParameters(parameters)); err != nil {
		return nil, err
	}
	c.name = strings.TrimSuffix(scheme+"://"+strings.Join(c.options.Addrs, ",")+"/"+path, "/")
	return c, nil
}

func (c *Config) setHosts(hosts string) error {
	port := "6379"
	if c.topology == sentinel {
		port = "26379"
	}
	for host := range strings.SplitSeq(hosts, ",") {
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" || strings.Contains(host, "#") || host[0] != '[' && strings.Count(host, ":") > 1 {
			return errors.New("each host must be a name or an address, with a port or without")
		}
		if n, err := strconv.ParseUint(cmp.Or(u.Port(), port), 10, 16); err != nil || n == 0 {
			return errors.New("a port must be from 1 to 65535")
		}
		c.options.Addrs = append(c.options.Addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	}
	if c.topology == single && len(c.options.Addrs) > 1 {
		return errors.New("several hosts need redis+sentinel:// or redis+cluster://")
	}
	return nil
}

func (c *Config) setPath(path string) (err error) {
	if c.topology == sentinel {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if c.options.MasterName, err = url.PathUnescape(name); err != nil || name == "" {
			return errors.New("the name that the Sentinels have for the primary must follow the hosts, as in /mymaster")
		}
	}
	database, err := strconv.ParseUint(cmp.Or(path, "0"), 10, 31)
	if err != nil {
		return errors.New("the database must be a number")
	}
	if c.topology == cluster && database != 0 {
		return errors.New("a Cluster has only database 0")
	}
	c.options.DB = int(database)
	return nil
}

func (c *Config) setParameters(parameters url.Values) error {
	take := func(name string) string {
		defer parameters.Del(name)
		return parameters.Get(name)
	}
	if c.topology == sentinel {
		c.options.SentinelUsername, c.options.SentinelPassword = take("sentinel_username"), take("sentinel_password")
	}
	if c.options.TLSConfig != nil {
		if err := loadTLS(c.options.TLSConfig, take("tls_ca"), take("tls_cert"), take("tls_key")); err != nil {
			return err
		}
	}
	if len(parameters) > 0 {
		return errors.New("the only parameters are sentinel_username and sentinel_password with +sentinel, and tls_ca, tls_cert and tls_key with rediss")
	}
	return nil
}

func loadTLS(config *tls.Config, authorities, certificate, key string) error {
	if authorities != "" {
		pem, err := os.ReadFile(authorities)
		if err != nil {
			return fmt.Errorf("tls_ca: %w", withoutPath(err))
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("tls_ca: the file holds no PEM certificate")
		}
	}
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return fmt.Errorf("tls_cert and tls_key: %w", withoutPath(err))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Name is the URL without its credentials and parameters.
func (c *Config) Name() string { return c.name }

// NewClient does not connect. The client sends commands only to primaries, and
// keeps to its contexts' deadlines. onConnect, which may be nil, can refuse a
// new connection; it sees those to Sentinels and to a Cluster's replicas too.
func (c *Config) NewClient(onConnect func(context.Context, *redis.Conn) error) redis.UniversalClient {
	o := c.options
	o.OnConnect, o.ClientName = onConnect, "lanemq"
	// Or go-redis would leave a user without a password out, and act as the default one.
	// Some managed services refuse an empty password from that.
	o.AuthEmptyPassword, o.SentinelAuthEmptyPassword = o.Username != "default", o.SentinelUsername != "default"
	o.PoolSize, o.MaxActiveConns = poolSize, poolSize
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.ContextTimeoutEnabled = dialTimeout, replyTimeout, replyTimeout, true
	o.DialerRetries = 1 // The command is tried again anyway.
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch c.topology {
	case sentinel:
		return redis.NewFailoverClient(o.Failover())
	case cluster:
		return redis.NewClusterClient(o.Cluster())
	}
	return redis.NewClient(o.Simple())
}
