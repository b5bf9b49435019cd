package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

// maxReasonBytes bounds what is quoted of a server's answer.
const maxReasonBytes = 200

func readyCommand() *cobra.Command {
	var addr string
	var timeout time.Duration
	var credentials credentialFlags
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Exit 0 if a node can take a publish",
		Long:  "Ask a node's /readyz once, and exit 0 if it can take a publish. It is the container image's health check.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if addr == "" {
				return errors.New("--http is empty; it must be the node's HTTP address")
			}
			secure, err := credentials.tlsConfig()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			return askReady(ctx, addr, secure)
		},
	}
	cmd.Flags().StringVar(&addr, "http", defaultHTTPAddr, "the `HOST:PORT` that the node was given as --http")
	cmd.Flags().Var(newPeriod(&timeout, 2*time.Second), "timeout", "how long to wait for the answer")
	cmd.Flags().BoolVar(&credentials.tls, "tls", false, "ask with TLS, as --tls-cert does too; the node's certificate is not checked")
	cmd.Flags().StringVar(&credentials.files.Cert, "tls-cert", "", "a PEM `FILE` with a certificate for mutual TLS, such as the node's own")
	cmd.Flags().StringVar(&credentials.files.Key, "tls-key", "", "a PEM `FILE` with that certificate's key")
	return cmd
}

func askReady(ctx context.Context, addr string, secure *tls.Config) error {
	scheme := "http://"
	if secure != nil {
		// A certificate seldom names the address that a node's own host asks at, and no secret is sent.
		scheme, secure.InsecureSkipVerify = "https://", true
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+addr+"/readyz", nil)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	// A transport of its own ignores HTTP_PROXY and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: secure}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w", addr, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxReasonBytes)) // the status says enough
		return fmt.Errorf("not ready (%s): %s", response.Status, reason)
	}
	return nil
}
