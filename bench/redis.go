package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// redisScript runs a server in the current folder until its input closes, so it
// cannot outlive its parent. Its output, which is the log, ends when the server does.
const redisScript = `trap '' INT PIPE
redis-server ./redis.conf </dev/null 2>&1 &
exec >/dev/null 2>&1
read -r _
kill -9 $!
wait`

// redisServer is a server of the benchmark's own, on loopback.
type redisServer struct {
	url, dir string
	cmd      *exec.Cmd // nil until it has started
	input    io.Closer
}

// startRedis takes no snapshots. settings are further lines of redis.conf.
func startRedis(parent string, settings ...string) (*redisServer, error) {
	dir, err := os.MkdirTemp(parent, "lanemq-bench-")
	if err != nil {
		return nil, err
	}
	s := &redisServer{dir: dir}
	if err := s.start(settings); err != nil {
		return nil, errors.Join(fmt.Errorf("starting redis-server (is it installed?): %w", err), s.remove())
	}
	return s, nil
}

func (s *redisServer) start(settings []string) error {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	port, password := probe.Addr().(*net.TCPAddr).Port, rand.Text()
	s.url = fmt.Sprintf("redis://:%s@127.0.0.1:%d", password, port)
	conf := fmt.Sprintf("bind 127.0.0.1\nport %d\nrequirepass %s\nsave \"\"\n%s\n", port, password, strings.Join(settings, "\n"))
	if err := errors.Join(probe.Close(), os.WriteFile(filepath.Join(s.dir, "redis.conf"), []byte(conf), 0o600)); err != nil {
		return err
	}
	cmd := exec.Command("/bin/sh", "-c", redisScript)
	cmd.Dir = s.dir
	if s.input, err = cmd.StdinPipe(); err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	defer time.AfterFunc(patience, func() { _ = s.input.Close() }).Stop() // the log then ends
	var last string
	for log := bufio.NewScanner(output); log.Scan(); {
		if last = log.Text(); strings.Contains(last, "Ready to accept connections") {
			return output.Close() // Redis drops what it cannot log
		}
	}
	return fmt.Errorf("it ended with %q", last)
}

func (s *redisServer) remove() (err error) {
	if s.cmd != nil {
		_ = s.input.Close() // it may be closed already
		err = s.cmd.Wait()
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

func dialRedis(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	// A reader that blocks holds a connection.
	options.PoolSize, options.ReadTimeout = 4*workers, patience
	return redis.NewClient(options), nil
}

// memory returns the bytes that the server has allocated, and those that are resident.
func (s *redisServer) memory(ctx context.Context) (used, resident float64, err error) {
	c, err := dialRedis(s.url)
	if err != nil {
		return 0, 0, err
	}
	info := c.InfoMap(ctx, "memory")
	used, usedErr := strconv.ParseFloat(info.Item("Memory", "used_memory"), 64)
	resident, residentErr := strconv.ParseFloat(info.Item("Memory", "used_memory_rss"), 64)
	return used, resident, errors.Join(info.Err(), usedErr, residentErr, c.Close())
}
