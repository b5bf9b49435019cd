package console

import (
	"crypto/rand"
	"maps"
	"sync"
	"time"
)

const (
	sessionLife = 12 * time.Hour
	// At either limit the oldest session ends. That for each user keeps one from ending the others'.
	maxSessions     = 4096
	maxUserSessions = 32
)

// sessions keeps tokens out of cookies, which a browser sends to every port of a
// host. It also lets a log-out end every copy of the cookie. Its zero value is empty.
type sessions struct {
	mu   sync.Mutex
	byID map[string]session
}

type session struct {
	user, token string
	ends        time.Time
}

func (s *sessions) start(user, token string, now time.Time) (id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]session{}
	}
	maps.DeleteFunc(s.byID, func(_ string, old session) bool { return !now.Before(old.ends) })
	s.makeRoom(maxUserSessions, func(old session) bool { return old.user == user })
	s.makeRoom(maxSessions, func(session) bool { return true })
	id = rand.Text()
	s.byID[id] = session{user, token, now.Add(sessionLife)}
	return id
}

func (s *sessions) makeRoom(limit int, counts func(session) bool) {
	oldest, n := "", 0
	for id, candidate := range s.byID {
		if !counts(candidate) {
			continue
		}
		if n++; n == 1 || candidate.ends.Before(s.byID[oldest].ends) {
			oldest = id
		}
	}
	if n >= limit {
		delete(s.byID, oldest)
	}
}

// token is empty for a session that is unknown or has ended.
func (s *sessions) token(id string, now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.byID[id]; now.Before(found.ends) {
		return found.token
	}
	return ""
}

func (s *sessions) end(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
}
