package mqtt

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/google/uuid"
)

// pruneInterval is how often shares are looked for whose sessions have all expired.
const pruneInterval = 10 * time.Minute

// share is the record of one part of a shared subscription, for all who may read
// the same. It lasts while it has members, and the next has another group, so the
// last to leave cannot delete a newcomer's.
type share struct {
	Filter string
	Part   part
	// Members are by their sessions' IDs.
	Members map[uuid.UUID]member
}

type member struct {
	Key    string
	Expiry uint32
}

// expiry is how long its group may be without a consumer.
func (sh *share) expiry() (longest uint32) {
	for _, m := range sh.Members {
		longest = max(longest, m.Expiry)
	}
	return longest
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// changeShare makes m the member with an ID, or with nil takes that away.
func (s *Server) changeShare(ctx context.Context, filter string, p part, id uuid.UUID, m *member) (sh share, _ error) {
	key := sharesPrefix + digest(filter+"\x00"+p.Topic+"\x00"+p.Keys)
	lock := s.shares.of(key)
	lock.Lock()
	defer lock.Unlock()
	err := untilSwapped(ctx, func() error {
		sh = share{}
		version, err := load(ctx, s.records, key, &sh)
		if err != nil {
			return err
		}
		old, had := sh.Members[id]
		if had && m != nil && old == *m {
			return nil
		}
		before := len(sh.Members)
		delete(sh.Members, id)
		if err := s.dropExpired(ctx, sh.Members); err != nil {
			return err
		}
		if version != 0 && len(sh.Members) == 0 && (m == nil || !had) {
			if err := s.records.remove(ctx, key, version); err != nil {
				return err
			}
			if err := s.deleteGroup(ctx, sh.Part.Topic, sh.Part.Group); err != nil {
				return err
			}
			version = 0
		}
		if m == nil && (version == 0 || len(sh.Members) == before) {
			return nil
		}
		if version == 0 {
			p.Group = "mqtt.share." + uuid.NewString()
			sh = share{Filter: filter, Part: p, Members: map[uuid.UUID]member{}}
		}
		if m != nil {
			sh.Members[id] = *m
		}
		_, err = store(ctx, s.records, key, &sh, version, 0)
		return err
	})
	return sh, err
}

// dropExpired takes members away until it meets one whose session is still there.
func (s *Server) dropExpired(ctx context.Context, members map[uuid.UUID]member) error {
	for id, m := range members {
		var state sessionState
		if _, err := load(ctx, s.records, m.Key, &state); err != nil || state.ID == id {
			return err
		}
		delete(members, id)
	}
	return nil
}

func (s *Server) pruneShares(ctx context.Context) {
	s.every(ctx, pruneInterval, "clear shared subscriptions away", func() error {
		for record, err := range s.records.All(ctx, sharesPrefix) {
			var sh share
			if err == nil && json.Unmarshal(record.Value, &sh) == nil {
				_, err = s.changeShare(ctx, sh.Filter, sh.Part, uuid.Nil, nil)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
