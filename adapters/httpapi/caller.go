package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"strings"

	"github.com/lanemq/lanemq"
)

// caller is how a request reaches the broker. No route has another way.
type caller struct {
	// client has the request's token and no other, so the broker checks each call.
	client *lanemq.Client
	// token is that token's hash.
	token [sha256.Size]byte
	// user is empty on a broker that does not authenticate.
	user string
}

// callerOf is the one place that says on whose behalf a request runs. It asks the
// broker before the body is read, so that a stranger gets no room and leaves nothing behind.
func (h *Handler) callerOf(ctx context.Context, r *http.Request) (caller, error) {
	if len(r.Header.Values("Authorization")) > 1 {
		return caller{}, problemf(invalid, "Authorization is given more than once")
	}
	token := bearerToken(r)
	c := caller{client: h.client.WithToken(token), token: sha256.Sum256([]byte(token))}
	user, err := c.client.Admin().Identity(ctx)
	if errors.Is(err, lanemq.ErrUnauthenticated) {
		// It may have been revoked. Nobody waits for an answer from these.
		_ = h.producers.closeIdle(func(key producerKey) bool { return key.token == c.token })
		if token == "" {
			return caller{}, problemf(unauthenticated, "%s; send it in the header Authorization: Bearer TOKEN", toProblem(err).Detail)
		}
	}
	c.user = user.Name
	return c, err
}

// bearerToken is empty for any other scheme, which may be meant for a gateway on the way.
func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// challenge is for WWW-Authenticate, as RFC 6750 has it.
func challenge(r *http.Request) string {
	if bearerToken(r) == "" {
		return `Bearer realm="lanemq"`
	}
	return `Bearer realm="lanemq", error="invalid_token"`
}
