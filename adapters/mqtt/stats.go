package mqtt

import "sync/atomic"

// Stats are one server's counts since it started.
type Stats struct {
	// Connections is how many are open now.
	Connections int
	// Connects counts those that were accepted, and TurnedAway those that were
	// closed at [Config.MaxConnections].
	Connects, TurnedAway uint64
	// Unauthenticated counts the CONNECTs that were refused for their credentials, and
	// Revoked the connections that were ended because their token or rights changed.
	Unauthenticated, Revoked uint64
	// ProtocolErrors counts the connections that were ended for a malformed packet or a protocol error.
	ProtocolErrors uint64
	// Published counts the devices' messages that were stored, or were duplicates,
	// and Refused those that were not, or of which it is unknown. Both have wills.
	Published, Refused uint64
	// Wills counts those that this server stored.
	Wills uint64
	// Sent counts the messages that went to devices.
	Sent uint64
	// These count messages that a subscription selected and its device was not
	// sent. Skipped: the key is no MQTT topic, or is routed to another LaneMQ
	// topic. Expired: by its own expiry. Oversized: by the device's Maximum Packet Size.
	Skipped, Expired, Oversized uint64
	// SessionsEnded counts those that passed a backlog limit. An offline one is
	// counted when its device returns, and at once in [lanemq.TopicStatus.EndedGroups].
	SessionsEnded uint64
	// SessionsCurtailed counts those that lost some or all of their subscriptions'
	// messages, because their user lost a right or was deleted.
	SessionsCurtailed uint64
}

type counters struct {
	connects, turnedAway, protocolErrors, published, refused, wills atomic.Uint64
	sent, skipped, expired, oversized, sessionsEnded                atomic.Uint64
	unauthenticated, revoked, sessionsCurtailed                     atomic.Uint64
}

// Stats returns the server's counts.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := &s.count
	return Stats{
		Connections: len(s.conns), Connects: n.connects.Load(), TurnedAway: n.turnedAway.Load(), ProtocolErrors: n.protocolErrors.Load(),
		Published: n.published.Load(), Refused: n.refused.Load(), Wills: n.wills.Load(), Sent: n.sent.Load(),
		Skipped: n.skipped.Load(), Expired: n.expired.Load(), Oversized: n.oversized.Load(), SessionsEnded: n.sessionsEnded.Load(),
		Unauthenticated: n.unauthenticated.Load(), Revoked: n.revoked.Load(), SessionsCurtailed: n.sessionsCurtailed.Load(),
	}
}
