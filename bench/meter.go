package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

// errNoDevice is for a folder such as one on tmpfs or an overlay.
var errNoDevice = errors.New("the folder is not on a block device")

// meter reads the CPU time, user and system, that a program has used so far.
type meter struct {
	name string
	read func() (time.Duration, error)
}

func processMeter(name string, pid int) meter {
	return meter{name, func() (time.Duration, error) { return processCPU(pid) }}
}

func (t *trial) nodeMeter() meter { return processMeter("node", t.node.cmd.Process.Pid) }

// serverMeters are the node's, and then PostgreSQL's if the benchmark started
// it. The user's server may be on another machine, or have other work.
func (n *notebook) serverMeters(ctx context.Context, t *trial) ([]meter, error) {
	if !n.ownsPostgres(t) {
		return []meter{t.nodeMeter()}, nil
	}
	read, err := postgresCPU(ctx, &database{site: t.site})
	return []meter{t.nodeMeter(), {"PostgreSQL", read}}, err
}

func (p plan) ownsPostgres(t *trial) bool { return t.system.onPostgres && p.postgres == "" }

// postgresCPU reads all the processes of a server on this machine.
func postgresCPU(ctx context.Context, db *database) (read func() (time.Duration, error), err error) {
	var postmaster int
	err = db.connected(ctx, func(_ context.Context, conn *pgx.Conn) (err error) {
		postmaster, err = parentOf(int(conn.PgConn().PID()))
		return err
	})
	return func() (time.Duration, error) { return familyCPU(postmaster) }, err
}

func (s *redisServer) meter(ctx context.Context) (meter, error) {
	c, err := dialRedis(s.url)
	if err != nil {
		return meter{}, err
	}
	info := c.InfoMap(ctx, "server")
	pid, err := strconv.Atoi(info.Item("Server", "process_id"))
	return processMeter("Redis", pid), errors.Join(info.Err(), err, c.Close())
}

// cpuSpent returns how far each meter moves during work.
func cpuSpent(meters []meter, work func() error) ([]time.Duration, error) {
	spent := make([]time.Duration, len(meters))
	// The first pass leaves each reading, and the second the difference.
	pass := func() error {
		for i, m := range meters {
			now, err := m.read()
			if err != nil {
				return fmt.Errorf("%s's CPU time: %w", m.name, err)
			}
			spent[i] = now - spent[i]
		}
		return nil
	}
	if err := pass(); err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}
	return spent, pass()
}
