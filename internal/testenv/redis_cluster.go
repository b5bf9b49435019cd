//go:build unix

package testenv

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
)

// Cluster is a Redis Cluster of three primaries, of which the first has a
// replica. Only the test's own goroutine may call its methods.
type Cluster struct {
	redisGroup
	primaries []*replica
	replica   *replica
}

// RedisCluster starts servers for this test alone, and returns once they serve
// every slot. They are always local processes.
func RedisCluster(t testing.TB) *Cluster {
	t.Helper()
	const primaries, slots = 3, 16384
	c := &Cluster{redisGroup: redisGroup{t: t, password: rand.Text()}}
	var all []*replica
	for i := range primaries + 1 {
		bus, err := lastingAddr()
		c.must(err)
		s := c.start(fmt.Sprintf(`%scluster-enabled yes
cluster-port %d
cluster-node-timeout %d
cluster-replica-validity-factor 0`, redisDataConfig, bus.Port(), redisDownAfter), "")
		c.do(s, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < primaries {
			c.do(s, "CLUSTER", "ADDSLOTSRANGE", i*slots/primaries, (i+1)*slots/primaries-1)
		}
		for _, other := range all {
			c.do(other, "CLUSTER", "MEET", s.addr.Addr().String(), s.addr.Port(), bus.Port())
		}
		all = append(all, s)
	}
	c.primaries, c.replica = all[:primaries], all[primaries]
	first := c.do(all[0], "CLUSTER", "MYID")
	c.await(c.replica, "OK", "CLUSTER", "REPLICATE", first)
	c.await(c.replica, "master_link_status:up", "INFO", "replication")
	for _, s := range all {
		c.await(s, "cluster_state:ok", "CLUSTER", "INFO")
		c.await(s, "slave "+first, "CLUSTER", "NODES")
	}
	return c
}

// URL is for package redisurl. It names the first primary first.
func (c *Cluster) URL() string {
	var hosts []string
	for _, s := range c.primaries {
		hosts = append(hosts, s.addr.String())
	}
	return fmt.Sprintf("redis+cluster://:%s@%s", c.password, strings.Join(hosts, ","))
}

// Failover ends the first primary when its replica has every write, and returns
// once the replica has its place. It can be called once.
func (c *Cluster) Failover() {
	c.t.Helper()
	c.catchUp(c.primaries[0], c.replica)
	c.must(c.primaries[0].halt())
	c.primaries[0] = c.replica
	c.await(c.replica, "role:master", "INFO", "replication")
	for _, s := range c.primaries {
		c.await(s, "cluster_state:ok", "CLUSTER", "INFO")
	}
}
