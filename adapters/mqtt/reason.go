package mqtt

import (
	"errors"
	"fmt"
	"strings"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// The reason codes for which the codec has no name.
const (
	codeNoSubscription   = 0x11
	codePacketIDNotFound = 0x92
)

// reason is why the server ends a connection. An MQTT 5 device is told.
type reason struct {
	code byte
	text string
}

func (r *reason) Error() string { return r.text }

func because(code byte, format string, args ...any) error {
	return &reason{code, fmt.Sprintf(format, args...)}
}

func malformedf(format string, args ...any) error {
	return because(v5.DisconnectMalformedPacket, format, args...)
}

func violationf(format string, args ...any) error {
	return because(v5.DisconnectProtocolError, format, args...)
}

var (
	errTakenOver     = because(v5.DisconnectSessionTakenOver, "another connection has taken the session over")
	errShuttingDown  = because(v5.DisconnectServerShuttingDown, "the server is shutting down")
	errLeaseLost     = because(v5.DisconnectServerBusy, "the server has lost its lease")
	errSilent        = because(v5.DisconnectKeepAliveTimeout, "the device was silent for too long")
	errBacklog       = because(v5.DisconnectQuotaExceeded, "a subscription has passed its backlog limit, or its group was deleted")
	errTooSlow       = because(v5.DisconnectQuotaExceeded, "a subscription at QoS 0 has fallen too far behind")
	errRevoked       = because(v5.DisconnectNotAuthorized, "the token has been revoked")
	errRightsChanged = because(v5.DisconnectAdministrativeAction, "the user's rights have changed")
	errDisconnected  = errors.New("the device has disconnected")
)

// unavailable is the reason for a failure of the broker. The cause stays in the log.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %w", because(v5.DisconnectServerBusy, "the broker did not answer"), cause)
}

// refusalCode returns the reason code for what the broker has refused. ok is
// false for any other failure, after which the device should try again.
func refusalCode(err error) (code byte, ok bool) {
	switch {
	case errors.Is(err, lanemq.ErrUnknownOutcome): // whatever came of sending it again
	case failedAs(err, lanemq.ErrDenied), failedAs(err, lanemq.ErrUnauthenticated):
		return v5.PubackNotAuthorized, true
	case failedAs(err, lanemq.ErrFull):
		return v5.PubackQuotaExceeded, true
	case errors.Is(err, lanemq.ErrInvalid), errors.Is(err, lanemq.ErrTooLarge), errors.Is(err, lanemq.ErrNotFound):
		return v5.PubackImplementationSpecificError, true
	}
	return v5.PubackUnspecifiedError, false
}

// failedAs is [errors.Is], also for a paused key, which only tells its cause.
func failedAs(err, kind error) bool {
	return errors.Is(err, kind) || errors.Is(err, lanemq.ErrKeyPaused) && strings.Contains(err.Error(), "failed: "+kind.Error())
}
