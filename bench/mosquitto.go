package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// mosquittoScript is like redisScript. Debian has the program in /usr/sbin.
const mosquittoScript = `trap '' INT PIPE
PATH=$PATH:/usr/sbin:/usr/local/sbin
mosquitto -c ./mosquitto.conf </dev/null 2>&1 &
exec >/dev/null 2>&1
read -r _
kill -9 $!
wait`

// mosquittoConf stores nothing, which is its fastest, and drops nothing: by
// default it would, once a subscriber is 1,000 messages behind.
const mosquittoConf = `listener %d 127.0.0.1
allow_anonymous true
persistence false
max_queued_messages 0
max_inflight_messages 1024
set_tcp_nodelay %t
connection_messages false
log_dest stderr
`

// mosquittos differ in Nagle's algorithm, which helps one load and harms another.
var mosquittos = []system{
	{name: "mosquitto", serve: serveMosquitto(false), modes: mqttModes},
	{name: "mosquitto-nodelay", serve: serveMosquitto(true), modes: mqttModes},
}

func serveMosquitto(noDelay bool) func(context.Context, site) (string, func() error, error) {
	return func(_ context.Context, at site) (string, func() error, error) {
		probe, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", nil, err
		}
		conf := fmt.Appendf(nil, mosquittoConf, probe.Addr().(*net.TCPAddr).Port, noDelay)
		if err := errors.Join(probe.Close(), os.WriteFile(filepath.Join(at.Dir, "mosquitto.conf"), conf, 0o600)); err != nil {
			return "", nil, err
		}
		cmd := exec.Command("/bin/sh", "-c", mosquittoScript)
		cmd.Dir = at.Dir
		input, inputErr := cmd.StdinPipe()
		output, outputErr := cmd.StdoutPipe()
		if err := errors.Join(inputErr, outputErr); err != nil {
			return "", nil, err
		}
		if err := cmd.Start(); err != nil {
			return "", nil, err
		}
		stop := func() error {
			_ = input.Close() // it may be closed already
			return cmd.Wait()
		}
		defer time.AfterFunc(patience, func() { _ = input.Close() }).Stop() // the log then ends
		var last string
		for log := bufio.NewScanner(output); log.Scan(); {
			if last = log.Text(); strings.HasSuffix(last, " running") {
				return probe.Addr().String(), stop, output.Close()
			}
		}
		return "", nil, errors.Join(fmt.Errorf("mosquitto (is it installed?) ended with %q", last), stop())
	}
}
