//go:build unix

package testenv

import (
	"crypto/rand"
	"testing"
)

// RedisThatCannotSave starts a server whose last snapshot has failed, as on a
// full disk, so that it refuses writes until mend. It is always a local process.
func RedisThatCannotSave(t testing.TB) (url string, mend func()) {
	t.Helper()
	g := redisGroup{t: t, password: rand.Text()}
	// With no snapshot due at its end, a server that has not been mended still stops.
	s := g.start("save 3600 1\nshutdown-on-sigterm nosave\nenable-protected-configs yes", "")
	g.do(s, "CONFIG", "SET", "dbfilename", ".")
	g.do(s, "BGSAVE")
	g.await(s, "rdb_last_bgsave_status:err", "INFO", "persistence")
	return g.url(s), func() { g.do(s, "CONFIG", "SET", "save", "") }
}
