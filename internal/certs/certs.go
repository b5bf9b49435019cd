// Package certs makes TLS configurations from PEM files, and follows the files
// as they are replaced.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// Files names a certificate with its key, and the authorities to trust. Without
// CA those are the system's.
type Files struct {
	Cert, Key, CA string
}

// Source reads its files again for each handshake, which adds little to its cost.
// While they do not fit together, as in the middle of a renewal, it keeps to the
// last that did.
type Source struct {
	files Files
	log   *slog.Logger

	mu          sync.Mutex
	read        [][]byte
	problem     string // the last that was logged
	certificate []tls.Certificate
	authorities *x509.CertPool
}

// Load fails unless the files can be used now.
func Load(files Files, log *slog.Logger) (*Source, error) {
	if (files.Cert == "") != (files.Key == "") {
		return nil, errors.New("a certificate and its key go together")
	}
	s := &Source{files: files, log: log}
	return s, s.reload()
}

func (s *Source) reload() (err error) {
	read := make([][]byte, 3)
	for i, name := range []string{s.files.Cert, s.files.Key, s.files.CA} {
		if name == "" {
			continue
		}
		if read[i], err = os.ReadFile(name); err != nil {
			return err
		}
		read[i] = bytes.TrimPrefix(read[i], []byte("\uFEFF"))
	}
	if slices.EqualFunc(read, s.read, bytes.Equal) {
		return nil
	}
	var certificate []tls.Certificate
	if s.files.Cert != "" {
		pair, err := tls.X509KeyPair(read[0], read[1])
		if err != nil {
			return fmt.Errorf("%s and %s: %w", s.files.Cert, s.files.Key, err)
		}
		certificate = []tls.Certificate{pair}
	}
	var authorities *x509.CertPool
	if s.files.CA != "" {
		if authorities = x509.NewCertPool(); !authorities.AppendCertsFromPEM(read[2]) {
			return fmt.Errorf("%s has no certificate in PEM form", s.files.CA)
		}
	}
	s.read, s.certificate, s.authorities = read, certificate, authorities
	return nil
}

// Client returns the configuration for the next connection out.
func (s *Source) Client() *tls.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.reload(); err == nil {
		s.problem = ""
	} else if err.Error() != s.problem {
		s.problem = err.Error()
		s.log.Warn("the TLS files cannot be used; keeping the last that could", "error", err)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: s.certificate, RootCAs: s.authorities}
}

// Server returns a configuration for a listener. With mutual, it takes only
// clients that have a certificate from the authorities.
func (s *Source) Server(mutual bool) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		cfg := s.Client()
		if mutual {
			cfg.ClientAuth, cfg.ClientCAs = tls.RequireAndVerifyClientCert, cfg.RootCAs
		}
		return cfg, nil
	}}
}
