package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"time"
)

// serveArg makes this program a broker: serveArg SYSTEM PROFILE. It reads its
// site, which may hold a password, from its input, prints its address and runs
// until the input closes, so it cannot outlive its parent.
const serveArg = "serve-one-run"

// serveIfAsked returns only if this process is not a broker.
func serveIfAsked() {
	if len(os.Args) != 4 || os.Args[1] != serveArg {
		return
	}
	// Ctrl-C reaches the parent too, which stops its client first.
	signal.Ignore(os.Interrupt)
	if err := serve(os.Args[2], os.Args[3]); err != nil {
		fmt.Fprintln(os.Stderr, "broker:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(name, profile string) error {
	picked, err := pick(slices.Concat(systems, mqttSystems), name)
	if err != nil {
		return err
	}
	var at site
	if err := json.NewDecoder(os.Stdin).Decode(&at); err != nil {
		return err
	}
	addr, stop, err := picked[0].serve(context.Background(), at)
	if err != nil {
		return err
	}
	err = profiled(profile, func() error {
		fmt.Println(addr)
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
	return errors.Join(err, stop())
}

// brokerProcess is this program, started again as a broker.
type brokerProcess struct {
	addr  string
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startBroker(s system, at site, profile string) (*brokerProcess, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	b := &brokerProcess{cmd: exec.Command(self, serveArg, s.name, profile)}
	b.cmd.Stderr = os.Stderr
	if b.input, err = b.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := b.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := b.cmd.Start(); err != nil {
		return nil, err
	}
	defer b.killIfSlow().Stop()
	if err := json.NewEncoder(b.input).Encode(at); err != nil {
		return nil, errors.Join(err, b.stop())
	}
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the broker gave no address: %w", err), b.stop())
	}
	b.addr = strings.TrimSpace(line)
	return b, nil
}

func (b *brokerProcess) killIfSlow() *time.Timer {
	return time.AfterFunc(patience, func() { _ = b.cmd.Process.Kill() }) // Wait tells of it
}

// kill gives the broker no chance to clean up.
func (b *brokerProcess) kill() error {
	err := b.cmd.Process.Kill()
	_ = b.cmd.Wait() // it says only that it was killed
	return err
}

// stop has the broker close, as SIGTERM has lanemq serve.
func (b *brokerProcess) stop() error {
	defer b.killIfSlow().Stop()
	if err := errors.Join(b.input.Close(), b.cmd.Wait()); err != nil {
		return fmt.Errorf("the broker's process: %w", err)
	}
	return nil
}
