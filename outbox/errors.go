package outbox

import (
	"errors"
	"fmt"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
)

// wrap names this package, or gives a bad setting the identity that it has in
// package lanemq.
func wrap(err error) error {
	if invalid, ok := errors.AsType[sqldb.InvalidError](err); ok {
		return invalidf("%s", invalid)
	}
	return fmt.Errorf("outbox: %w", err)
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", lanemq.ErrInvalid, fmt.Sprintf(format, args...))
}
