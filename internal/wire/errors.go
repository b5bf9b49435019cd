package wire

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errorf returns a refusal with the given code.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Reason: Reason(fmt.Sprintf(format, args...))}
}

// Unavailablef returns a refusal that is worth a retry.
func Unavailablef(format string, args ...any) *Error {
	return Errorf(Code_CODE_UNAVAILABLE, format, args...)
}

// Overloadedf returns a refusal that asks for a pause.
func Overloadedf(pause time.Duration, format string, args ...any) *Error {
	e := Errorf(Code_CODE_FULL, format, args...)
	e.RetryAfterMs = uint32(pause.Milliseconds())
	return e
}

// Untouched returns err as a refusal that says its request was never looked at.
func Untouched(err error) *Error {
	e := AsError(err)
	return &Error{Code: e.GetCode(), Reason: e.GetReason(), Untouched: true}
}

// Reason makes any text fit to travel as a reason: short, and valid UTF-8,
// without which protobuf would refuse the whole frame.
func Reason(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), MaxReasonBytes)], "?")
}

func (e *Error) Error() string { return e.GetReason() }

// GRPCStatus lets a handler return e as it is.
func (e *Error) GRPCStatus() *status.Status {
	plain := status.New(e.GetCode().grpcCode(), e.GetReason())
	detailed, err := plain.WithDetails(e)
	if err != nil {
		return plain
	}
	return detailed
}

func (c Code) grpcCode() codes.Code {
	switch c {
	case Code_CODE_INVALID, Code_CODE_TOO_LARGE:
		return codes.InvalidArgument
	case Code_CODE_FULL, Code_CODE_TOO_SLOW:
		return codes.ResourceExhausted
	case Code_CODE_UNAVAILABLE:
		return codes.Unavailable
	case Code_CODE_DECIDED, Code_CODE_UNDECIDED, Code_CODE_LEASE_LOST:
		return codes.FailedPrecondition
	case Code_CODE_EXISTS, Code_CODE_DUPLICATE:
		return codes.AlreadyExists
	case Code_CODE_CONFLICT:
		return codes.Aborted
	case Code_CODE_UNAUTHENTICATED:
		return codes.Unauthenticated
	case Code_CODE_DENIED:
		return codes.PermissionDenied
	case Code_CODE_NOT_FOUND:
		return codes.NotFound
	case Code_CODE_CORRUPT:
		return codes.DataLoss
	default:
		return codes.Unknown
	}
}

// AsError finds the refusal in err or in its gRPC status. Anything else is a
// fault of the connection or the store, and so worth a retry.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if e, ok := detail.(*Error); ok {
			return e
		}
	}
	return Errorf(Code_CODE_UNAVAILABLE, "%s", s.Message())
}
