package lanemill_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lanemq/lanemq/internal/testenv"
)

// restartFlag makes the test binary the restart command of Watermill's suite.
const restartFlag = "-ask-for-restart"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == restartFlag {
		if err := askForRestart(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, "restarting the broker:", err)
			os.Exit(1)
		}
		return
	}
	// TestReconnect ranges over a channel that it never closes.
	testenv.Main(m, goleak.IgnoreTopFunction("github.com/ThreeDotsLabs/watermill/pubsub/tests.TestReconnect.func2"))
}

// askForRestart connects to the test process, which answers with one byte once
// the broker is back.
func askForRestart(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Minute)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err
}
