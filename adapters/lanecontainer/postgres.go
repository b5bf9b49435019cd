package lanecontainer

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/moby/moby/api/types/container"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/network"
	"github.com/testcontainers/testcontainers-go/wait"
)

const (
	postgresHost = "postgres"
	postgresPort = "5432/tcp"

	// postgresScript stands in for an image's entry point, so that any image
	// with the server will do. testcontainers' own module turns fsync off.
	postgresScript = `set -e
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
cd /var/tmp
echo "$PASSWORD" >password
initdb -D data -U postgres --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync
echo 'host all all all scram-sha-256' >>data/pg_hba.conf
exec postgres -D data -h '*' -k '' -c fsync=on -c synchronous_commit=on -c max_connections=500`
)

// runPostgres starts the cluster's store, and returns its URL on the cluster's network.
func (c *Cluster) runPostgres(ctx context.Context, cfg ClusterConfig) (url string, err error) {
	host, err := engineHost(ctx)
	if err != nil {
		return "", err
	}
	password := rand.Text()
	c.postgres, err = launch(ctx, cfg.PostgresImage, append([]testcontainers.ContainerCustomizer{
		network.WithNetwork([]string{postgresHost}, c.network),
		// Otherwise testcontainers publishes the image's port on every address.
		publish(host, postgresPort),
		testcontainers.WithEntrypoint("/bin/sh", "-c"),
		testcontainers.WithCmd(postgresScript),
		testcontainers.WithEnv(map[string]string{"PASSWORD": password}),
		testcontainers.WithConfigModifier(func(cfg *container.Config) {
			cfg.User = "postgres"
			cfg.Volumes = map[string]struct{}{"/var/tmp": {}} // fsync is slow through an overlay
		}),
		testcontainers.WithWaitStrategyAndDeadline(startTimeout,
			wait.ForLog("ready to accept connections").WithStartupTimeout(startTimeout)),
	}, cfg.PostgresOptions...))
	if err != nil {
		return "", fmt.Errorf("starting PostgreSQL: %w", err)
	}
	return fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, postgresHost), nil
}
