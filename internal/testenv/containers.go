//go:build unix

package testenv

import (
	"os"
	"testing"

	"github.com/testcontainers/testcontainers-go"
)

// OwnContainers is [NeedContainers] for a test that starts them itself. It
// returns an image with PostgreSQL, and the options to give each container, so
// that it is removed even if this process is killed.
func OwnContainers(t testing.TB) (postgresImage string, opts []testcontainers.ContainerCustomizer) {
	t.Helper()
	NeedContainers(t)
	e, err := findEngine()
	if err == nil {
		err = publishOnLoopback()
	}
	if err == nil {
		postgresImage, err = e.image(postgresProgram)
	}
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	return postgresImage, []testcontainers.ContainerCustomizer{
		testcontainers.WithLogger(silent{}), testcontainers.WithLabels(ownerLabels()),
	}
}

// publishOnLoopback says that the engine is this machine's, even if the test
// runs in a container. It holds for the process, as t.Setenv would forbid
// parallel tests.
func publishOnLoopback() error { return os.Setenv("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1") }

// RedisImage returns an image with Redis, for a test that has called [OwnContainers].
func RedisImage(t testing.TB) string {
	t.Helper()
	e, err := findEngine()
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	image, err := e.image(redisProgram)
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	return image
}
