//go:build unix

package testenv

import (
	"crypto/rand"
	"fmt"
	"testing"
)

// Sentinel is a Redis primary, its replica, and a Sentinel that watches them.
// Only the test's own goroutine may call its methods.
type Sentinel struct {
	redisGroup
	sentinel, primary, replica *replica
}

// RedisSentinel starts servers for this test alone, and returns once the replica
// could take over. They are always local processes.
func RedisSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{redisGroup: redisGroup{t: t, password: rand.Text()}}
	s.primary = s.start(redisDataConfig, "")
	s.startReplica()
	s.sentinel = s.start(fmt.Sprintf(`sentinel monitor main $HOST %d 1
sentinel auth-pass main $PASSWORD
sentinel down-after-milliseconds main %d
sentinel failover-timeout main 5000`, s.primary.addr.Port(), redisDownAfter), "--sentinel")
	s.do(s.sentinel, "SENTINEL", "DEBUG", "INFO-PERIOD", 100) // Or it finds a new replica in ten seconds.
	s.awaitWatched()
	return s
}

func (s *Sentinel) startReplica() {
	s.t.Helper()
	s.replica = s.start(fmt.Sprintf("%sreplicaof $HOST %d", redisDataConfig, s.primary.addr.Port()), "")
	s.await(s.replica, "master_link_status:up", "INFO", "replication")
}

func (s *Sentinel) awaitWatched() {
	s.t.Helper()
	s.await(s.sentinel, "master-link-status ok", "SENTINEL", "REPLICAS", "main")
}

// URL is for package redisurl.
func (s *Sentinel) URL() string {
	return fmt.Sprintf("redis+sentinel://:%s@%s/main?sentinel_password=%[1]s", s.password, s.sentinel.addr)
}

// PrimaryURL names the server that is the primary now, as a single one.
func (s *Sentinel) PrimaryURL() string { return s.url(s.primary) }

// ReplicaURL names the server that will take over, as a single one.
func (s *Sentinel) ReplicaURL() string { return s.url(s.replica) }

// StallReplica waits until the replica has every write so far, and keeps later
// ones from it, so that the next Failover loses them.
func (s *Sentinel) StallReplica() {
	s.t.Helper()
	s.catchUp(s.primary, s.replica)
	s.do(s.replica, "CONFIG", "SET", "masterauth", "wrong")
	s.do(s.primary, "CLIENT", "KILL", "TYPE", "replica")
}

// Failover ends the primary, and returns once the Sentinel has put the replica
// in its place, and a new replica is ready for another Failover.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.must(s.primary.halt())
	s.primary = s.replica
	s.await(s.sentinel, fmt.Sprintf(" port %d ", s.primary.addr.Port()), "SENTINEL", "MASTER", "main")
	s.startReplica()
	s.do(s.sentinel, "SENTINEL", "RESET", "main") // so that it forgets the dead server
	s.awaitWatched()
}
