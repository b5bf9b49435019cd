// Package wire is the protocol: the code generated from proto/, and the rules
// for names, messages and errors that client and broker must agree on.
package wire

import "time"

// Limits on one message.
const (
	MaxPayloadBytes  = 4 << 20
	MaxMetadataBytes = 64 << 10
	MaxHeaders       = 1024
	// MaxKeyBytes holds for a key, a sub-key, an ID and a dedup ID alike.
	MaxKeyBytes = 1 << 10
	// MaxMessageBytes leaves room for the encoding of the largest valid message.
	MaxMessageBytes = MaxPayloadBytes + 2*MaxMetadataBytes
	// MaxDelay holds for a delayed message and for a retry: a year, leap or not.
	MaxDelay = 366 * 24 * time.Hour
)

// Limits on settings.
const (
	MinDedupWindow = time.Second
	MaxDedupWindow = 30 * 24 * time.Hour
	// MinTTL holds for retention too.
	MinTTL = 100 * time.Millisecond
	// MaxDuration keeps every time within 64 bits of nanoseconds.
	MaxDuration       = 100 * 366 * 24 * time.Hour
	MaxDeclaredGroups = 64
	// MaxTopics is for a broker, and the others for a partition.
	MaxTopics    = 100_000
	MaxGroups    = 100_000
	MaxUndecided = 1_000_000
)

// MaxRecordBytes bounds a record's value.
const MaxRecordBytes = 1 << 20

// Limits on frames.
const (
	MaxFrameBytes    = 16 << 20
	MaxFrameMessages = 16384
	// MaxHalfBytes bounds one transaction's messages to one partition, which
	// must fit one frame.
	MaxHalfBytes = 8 << 20
)

// Limits on what a consumer may ask for.
const (
	MaxWindow      = 16384
	MaxRunLength   = 1024
	MinLease       = 200 * time.Millisecond
	MaxLease       = time.Minute
	MaxBackoff     = 24 * time.Hour
	MaxReasonBytes = 1 << 10
	MaxFilterBytes = 4 << 10
	// MaxListed is for each list of keys or lanes.
	MaxListed = 1000
)

// Limits on check-backs, for each stream.
const (
	MaxOpenChecks = 16
	CheckTimeout  = 30 * time.Second
)

// Settings that both ends of a connection use.
const (
	// KeepaliveTime is the shortest that grpc-go's client allows.
	KeepaliveTime    = 10 * time.Second
	KeepaliveTimeout = 5 * time.Second
	// Fixed HTTP/2 windows spare each burst of frames a bandwidth probe.
	StreamWindowBytes = 4 << 20
	ConnWindowBytes   = 32 << 20
	SocketBufferBytes = 128 << 10
)
