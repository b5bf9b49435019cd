package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/certs"
)

// accessFlagNames rewords what a node says of its access settings.
var accessFlagNames = strings.NewReplacer(
	"Config.RootToken", "--root-token", "Config.AllowAnonymous", "--allow-anonymous", "Config.TLS", "TLS",
)

// registerAccess adds the flags of serve that say who may reach the node, and how.
func (f *serveFlags) registerAccess(flags *pflag.FlagSet) {
	cfg := &f.cfg
	f.rootToken.register(flags, "root-token", "refuse every call without a token, and give this `TOKEN` every right")
	flags.BoolVar(&cfg.AllowAnonymous, "allow-anonymous", false, "listen beyond loopback with no authentication, so that anyone there may do anything")
	flags.StringVar(&cfg.TLS.CertFile, "tls-cert", "", "a PEM `FILE` with the certificate for every listener, read again whenever it changes")
	flags.StringVar(&cfg.TLS.KeyFile, "tls-key", "", "a PEM `FILE` with that certificate's key")
	flags.StringVar(&cfg.TLS.CAFile, "tls-ca", "", "a PEM `FILE` with the authorities of other nodes and of clients (default: the system's)")
	flags.BoolVar(&cfg.TLS.Mutual, "tls-mutual", false, "take only clients that have a certificate from --tls-ca")
}

// listenerTLS is the node's own, for a listener that serves before the node has started. It is nil for none.
func listenerTLS(cfg broker.Config) (*tls.Config, error) {
	t := cfg.TLS
	switch {
	case t.Mutual && (t.CAFile == "" || t.CertFile == ""):
		return nil, errors.New("--tls-mutual needs --tls-cert, --tls-key and --tls-ca")
	case t.CertFile == "" && t.KeyFile == "" && t.CAFile != "" && len(cfg.Proxy) == 0:
		return nil, errors.New("--tls-ca needs --tls-cert and --tls-key, except on a proxy")
	case t.CertFile == "" && t.KeyFile == "":
		return nil, nil
	}
	source, err := loadCerts(certs.Files{Cert: t.CertFile, Key: t.KeyFile, CA: t.CAFile}, cfg.Logger)
	if err != nil {
		return nil, err
	}
	return source.Server(t.Mutual), nil
}

func loadCerts(files certs.Files, log *slog.Logger) (*certs.Source, error) {
	if (files.Cert == "") != (files.Key == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	source, err := certs.Load(files, log)
	if err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return source, nil
}

// reachFlagNames are the flags that a suggested command needs to reach the same broker.
var reachFlagNames = []string{"addr", "tls-ca", "tls-cert", "tls-key"}

// clientFlagNames are all that clientFlags has.
var clientFlagNames = append([]string{"timeout", "token", "token-file", "tls"}, reachFlagNames...)

// credentialFlags say who a command is, and whom it trusts.
type credentialFlags struct {
	token tokenFlags
	tls   bool
	files certs.Files
}

func (f *credentialFlags) register(flags *pflag.FlagSet) {
	f.token.register(flags, "token", "the `TOKEN`, for a broker that authenticates")
	flags.BoolVar(&f.tls, "tls", false, "connect with TLS, as each of the next three does too")
	flags.StringVar(&f.files.CA, "tls-ca", "", "a PEM `FILE` with the broker's authority (default: the system's)")
	flags.StringVar(&f.files.Cert, "tls-cert", "", "a PEM `FILE` with a certificate, for mutual TLS")
	flags.StringVar(&f.files.Key, "tls-key", "", "a PEM `FILE` with that certificate's key")
}

func (f *credentialFlags) wantsTLS() bool { return f.tls || f.files != certs.Files{} }

// tlsConfig is nil for none.
func (f *credentialFlags) tlsConfig() (*tls.Config, error) {
	if !f.wantsTLS() {
		return nil, nil
	}
	source, err := loadCerts(f.files, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	cfg := source.Client()
	if f.files.Cert != "" {
		// A relay or a consumer may outlive its certificate.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &source.Client().Certificates[0], nil
		}
	}
	return cfg, nil
}

// newClient adds the credentials to cfg.
func (f *credentialFlags) newClient(cfg lanemq.Config) (_ *lanemq.Client, err error) {
	if cfg.Token, err = f.token.read(); err != nil {
		return nil, err
	}
	if cfg.TLS, err = f.tlsConfig(); err != nil {
		return nil, err
	}
	return lanemq.NewClient(cfg)
}

// advice says what to do, if err may be for want of credentials.
func (f *credentialFlags) advice(err error) string {
	says := func(text string) bool {
		return errors.Is(err, lanemq.ErrUnavailable) && strings.Contains(err.Error(), text)
	}
	switch {
	case errors.Is(err, lanemq.ErrUnauthenticated):
		return "give a valid one in LANEMQ_TOKEN or with --token-file"
	case errors.Is(err, lanemq.ErrDenied):
		return "lanemq whoami shows your rights, and an administrator adds to them with lanemq user grant"
	case says("unknown authority"):
		return "give the broker's authority with --tls-ca"
	case says("does not look like a TLS handshake"):
		return "the broker has no TLS, so leave out --tls and the --tls- flags"
	case !f.wantsTLS() && says("server preface"):
		return "if the broker has TLS, give --tls or --tls-ca"
	case f.wantsTLS() && f.files.Cert == "" && says(""):
		return "if the broker has mutual TLS, give --tls-cert and --tls-key"
	}
	return ""
}
