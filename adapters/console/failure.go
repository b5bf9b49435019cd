package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/origins"
)

// refusalError is the console's own answer to a request that it will not pass on.
type refusalError struct {
	status int
	reason string
}

func (e *refusalError) Error() string { return e.reason }

func refuse(status int, format string, args ...any) error {
	return &refusalError{status, fmt.Sprintf(format, args...)}
}

// failure is the page for an error.
type failure struct {
	status               int
	Title, Cause, Advice string
}

func explain(err error) failure {
	f := func(status int, title, advice string) failure { return failure{status, title, cause(err), advice} }
	if refusal, ok := errors.AsType[*refusalError](err); ok {
		return f(refusal.status, http.StatusText(refusal.status), "")
	}
	switch {
	case errors.Is(err, origins.ErrHost):
		return f(http.StatusForbidden, "Unknown host name", "To use this name, start the node with --http-origin and the console's address.")
	case errors.Is(err, origins.ErrCrossOrigin):
		return f(http.StatusForbidden, "Sent from another site", "Nothing was done. Use the console's own buttons.")
	case errors.Is(err, lanemq.ErrUnauthenticated):
		return f(http.StatusUnauthorized, "Signed out", "Reload the page to sign in.")
	case errors.Is(err, lanemq.ErrDenied):
		return f(http.StatusForbidden, "Not allowed", "Ask an administrator for the right, or sign in as another user.")
	case errors.Is(err, lanemq.ErrNotFound):
		return f(http.StatusNotFound, "Not found", "It may have been deleted, or its name may be misspelt.")
	case errors.Is(err, lanemq.ErrInvalid), errors.Is(err, lanemq.ErrTooLarge):
		return f(http.StatusBadRequest, "The broker cannot take that", "")
	case errors.Is(err, lanemq.ErrDecided):
		return f(http.StatusConflict, "Decided the other way", "A decision cannot be changed.")
	case errors.Is(err, lanemq.ErrFull):
		return f(http.StatusServiceUnavailable, "The broker is at a limit", "Try again once it has room.")
	case errors.Is(err, lanemq.ErrUnavailable), errors.Is(err, lanemq.ErrUnknownOutcome),
		errors.Is(err, lanemq.ErrClosed), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return f(http.StatusServiceUnavailable, "The broker did not answer", "Try again in a moment. The cluster page shows its nodes and stores.")
	}
	return f(http.StatusInternalServerError, "Something has gone wrong", "The node's log may tell more.")
}

// cause is an error as a page shows it.
func cause(err error) string { return strings.TrimPrefix(err.Error(), "lanemq: ") }

func (req *request) fail(err error) {
	f := explain(err)
	if f.status >= http.StatusInternalServerError && req.r.Method == http.MethodPost && !req.route.public {
		f.Advice = "The action may have taken effect, in whole or in part. It is safe to repeat."
	}
	if f.status == http.StatusUnauthorized && !req.route.frame {
		err = askToLogIn(req)
	} else {
		err = render(req, f.status, "failure", f)
	}
	if err != nil {
		req.log.Error("the console cannot render a page", "error", err)
		http.Error(req.w, f.Title, f.status)
	}
}
