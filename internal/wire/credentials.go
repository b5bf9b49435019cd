package wire

import (
	"context"
	"crypto/sha256"
	"strings"

	"google.golang.org/grpc/metadata"
)

const (
	tokenHeader = "authorization"
	userHeader  = "lanemq-user"
	bearer      = "Bearer "
	// MaxTokenBytes bounds a token.
	MaxTokenBytes = 256
)

// Credentials say who a call is from. The zero value is nobody.
type Credentials struct {
	Token string
	// User is whom a caller with every right acts for.
	User string
}

// IsToken reports whether text could be one: printable ASCII without spaces.
func IsToken(text string) bool {
	return len(text) <= MaxTokenBytes && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// HashToken is all that a broker keeps of one. Tokens are random, so a hash that
// is quick gives nothing away.
func HashToken(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

// CredentialsOf returns those of an incoming call.
func CredentialsOf(ctx context.Context) (c Credentials) {
	if values := metadata.ValueFromIncomingContext(ctx, tokenHeader); len(values) > 0 {
		c.Token = strings.TrimPrefix(values[0], bearer)
	}
	if values := metadata.ValueFromIncomingContext(ctx, userHeader); len(values) > 0 {
		c.User = values[0]
	}
	return c
}

// Attach has the calls that are made with ctx carry c, in place of any others.
func (c Credentials) Attach(ctx context.Context) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx)
	md = md.Copy()
	md.Delete(tokenHeader)
	md.Delete(userHeader)
	// gRPC would quote a value that is unfit for a header in its error.
	if !IsToken(c.Token) || !IsToken(c.User) {
		c = Credentials{Token: "malformed"}
	}
	if c.Token != "" {
		md.Set(tokenHeader, bearer+c.Token)
	}
	if c.User != "" {
		md.Set(userHeader, c.User)
	}
	return metadata.NewOutgoingContext(ctx, md)
}
